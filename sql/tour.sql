-- A tour of cubes. Run it with: cargo run --release -- -f sql/tour.sql

-- 1. A small cube: 214 Canadian firms by US listing, size, duality (the CEO chairs the board) and quality of
-- governance. Table 1 of Missaoui, Goutte, Kouomou Choupo and Boujenoui, "A Probabilistic Model for Data Cube
-- Compression and Query Approximation".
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

-- 2. Three million generated trips. Commuters, day trippers and night owls each have their own stations and hours.
CREATE TABLE trips AS
WITH dice AS (
  SELECT value * 48271 % 2147483647 * 48271 % 2147483647 AS a,
         (value * value + 7) % 2147483647 * 16807 % 2147483647 AS b
  FROM range(3000000)
), riders AS (SELECT a / 6 AS a, b, CASE WHEN a % 6 < 3 THEN 0 WHEN a % 6 < 5 THEN 1 ELSE 2 END AS kind FROM dice)
SELECT kind * 12 + a % 20 + a / 20 % 20 AS origin,
       (2 - kind) * 12 + b % 20 + b / 20 % 20 AS destination,
       CASE WHEN kind = 0 THEN a / 400 % 5 + 1 ELSE 7 - a / 400 % 7 % (3 + kind) END AS weekday,
       (CASE kind WHEN 0 THEN 6 + b / 400 % 2 * 9 WHEN 1 THEN 10 ELSE 19 END + b / 800 % 4 + b / 3200 % (2 + kind * 2)) % 24 AS hour,
       8 + kind * 10 + a / 2800 % 15 AS minutes
FROM riders;

SELECT count(*) AS profile_rows
FROM nmf_fit(trips, [origin, destination, weekday, hour], 8, measures => [minutes], name => 'trips_cube');

SELECT name, facts, cells, components, bytes FROM cubes();

-- The same query on the table and on the cube. Compare the times.
SELECT weekday, count(*) AS trips, round(avg(minutes), 1) AS minutes
FROM trips WHERE hour >= 18 AND origin < 30 GROUP BY weekday ORDER BY weekday;

SELECT weekday, count(*) AS trips, round(avg(minutes), 1) AS minutes
FROM trips_cube WHERE hour >= 18 AND origin < 30 GROUP BY weekday ORDER BY weekday;

-- Side by side, with an OR across dimensions and a hierarchy.
WITH exact AS (
  SELECT hour / 6 * 6 AS from_hour, count(*) AS trips, avg(minutes) AS minutes
  FROM trips WHERE origin = 20 OR destination = 20 GROUP BY 1
), model AS (
  SELECT hour / 6 * 6 AS from_hour, count(*) AS trips, avg(minutes) AS minutes
  FROM trips_cube WHERE origin = 20 OR destination = 20 GROUP BY 1
)
SELECT from_hour, exact.trips AS exact_trips, model.trips AS model_trips,
       round(exact.minutes, 1) AS exact_minutes, round(model.minutes, 1) AS model_minutes
FROM exact FULL JOIN model USING (from_hour) ORDER BY from_hour;
