-- A tour of cubes. Run it with: cargo run --release -- -f sql/tour.sql

-- 1. A million generated bike trips. Commuters, day trippers and night owls each have their own stations and hours.
CREATE TABLE trips AS
WITH dice AS (
  SELECT value / 11000 AS day, value * 48271 % 2147483647 * 48271 % 2147483647 AS a,
         (value * value + 7) % 2147483647 * 16807 % 2147483647 AS b
  FROM range(1000000)
), riders AS (SELECT day, a / 6 AS a, b, CASE WHEN a % 6 < 3 THEN 0 WHEN a % 6 < 5 THEN 1 ELSE 2 END AS kind FROM dice)
SELECT to_timestamp_seconds(1704067200 + 86400 * day + 3600 * (7 + 5 * kind) + b / 400 % 21600) AS started,
       'station ' || (kind * 12 + a % 20 + a / 20 % 20) AS origin,
       'station ' || ((2 - kind) * 12 + b % 20 + b / 20 % 20) AS destination,
       8 + kind * 10 + a / 2800 % 15 AS minutes
FROM riders;

-- 2. One call models the table. It picks the columns, and keeps the times in bins.
SELECT dimensions, facts, bytes FROM cube_fit(trips, name => 'trips_cube');

-- The same query before and after some error is allowed. Compare the times.
SELECT date_trunc('month', started) AS month, count(*) AS trips
FROM trips WHERE origin = 'station 30' GROUP BY 1 ORDER BY 1;

SET synopsis.max_error = 0.05;

SELECT date_trunc('month', started) AS month, count(*) AS trips
FROM trips WHERE origin = 'station 30' GROUP BY 1 ORDER BY 1;

SET synopsis.max_error = 0;

-- 3. Name the cube to get an estimate whatever its error, with the half-width of its 95% interval.
WITH exact AS (
  SELECT minutes / 10 * 10 AS from_minutes, count(*) AS trips FROM trips
  WHERE (origin = 'station 30' OR destination = 'station 30') AND extract(hour FROM started) >= 12 GROUP BY 1
), model AS (
  SELECT minutes / 10 * 10 AS from_minutes, count(*) AS trips, count_error(*) AS give_or_take FROM trips_cube
  WHERE (origin = 'station 30' OR destination = 'station 30') AND extract(hour FROM started) >= 12 GROUP BY 1
)
SELECT from_minutes, exact.trips AS exact_trips, model.trips AS model_trips, give_or_take
FROM exact FULL JOIN model USING (from_minutes) ORDER BY from_minutes;

-- 4. A cube can also be read. These are 214 Canadian firms by US listing, size, duality (the CEO chairs the board) and
-- quality of governance: Table 1 of Missaoui, Goutte, Kouomou Choupo and Boujenoui, "A Probabilistic Model for Data
-- Cube Compression and Query Approximation".
CREATE TABLE governance AS
SELECT ussx, size, duality, unnest(['Low', 'Med', 'High']) AS qi, unnest(firms) AS firms FROM (VALUES
  ('No', 1, 'No', [0, 7, 0]), ('No', 1, 'Yes', [4, 3, 0]),
  ('No', 2, 'No', [7, 21, 12]), ('No', 2, 'Yes', [6, 12, 4]),
  ('No', 3, 'No', [11, 13, 11]), ('No', 3, 'Yes', [4, 4, 2]),
  ('No', 4, 'No', [0, 3, 1]), ('No', 4, 'Yes', [0, 2, 0]),
  ('Yes', 1, 'No', [0, 1, 2]), ('Yes', 1, 'Yes', [0, 0, 0]),
  ('Yes', 2, 'No', [4, 12, 0]), ('Yes', 2, 'Yes', [7, 10, 1]),
  ('Yes', 3, 'No', [4, 4, 14]), ('Yes', 3, 'Yes', [5, 8, 2]),
  ('Yes', 4, 'No', [0, 3, 7]), ('Yes', 4, 'Yes', [0, 2, 1])
) AS t(ussx, size, duality, firms);

-- AIC finds three kinds of firm. These are the members that mark each.
SELECT component, round(weight, 2) AS weight,
       string_agg(dimension || ' ' || member, ', ' ORDER BY dimension) AS mostly
FROM nmf_fit(governance, [qi, size, duality, ussx], weight => firms, name => 'governance_cube')
WHERE probability > 0.55 GROUP BY component, weight ORDER BY component;

SELECT model, parameters, round(g2, 2) AS g2, round(aic, 2) AS aic, chosen FROM cube_search(governance_cube);
