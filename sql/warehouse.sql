-- From a small star schema and its queries to answers.
CREATE TABLE shops AS SELECT value AS shop_id, 'city ' || (value % 12) AS city, 'region ' || (value % 3) AS region FROM range(200);
CREATE TABLE products AS SELECT value AS product_id, 'brand ' || (value % 20) AS brand FROM range(1000);
CREATE TABLE sales AS
SELECT value * 7 % 200 AS shop_id, value * value % 997 AS product_id, 2020 + value / 11 % 4 AS year,
       1 + value % 5 AS units, 100 + value * 13 % 900 AS cents
FROM range(100000);

-- Run the queries once, as they are. With max_error set, the session logs them.
SET synopsis.max_error = 0.05;
SELECT city, sum(units * cents) AS revenue FROM sales JOIN shops USING (shop_id) WHERE year = 2021 GROUP BY city ORDER BY city;
SELECT brand, count(*) AS orders FROM sales s, products p, shops
WHERE s.product_id = p.product_id AND s.shop_id = shops.shop_id AND region = 'region 0'
GROUP BY brand ORDER BY orders DESC, brand LIMIT 3;

SELECT cube, exact, reason FROM cube_build((SELECT query FROM cube_log()), max_bytes => 50000);
SELECT name, dimensions, measures, bytes FROM cubes();

-- The same shape, with another value and another spelling, now comes from a cube.
EXPLAIN FORMAT INDENT
SELECT city, sum(units * cents) FROM shops, sales WHERE sales.shop_id = shops.shop_id AND year >= 2022 GROUP BY city;
