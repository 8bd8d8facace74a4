-- Split a table into its components with NMF, then look inside one with a log-linear model.

-- Generated orders of two kinds. Shops buy in bulk on weekdays. Households buy a few items, and they
-- alone pay by a method that depends on the channel.
CREATE TABLE orders AS
WITH dice AS (SELECT (value * value + 7) % 2147483647 * 48271 % 2147483647 AS r, value % 4 = 0 AS shop FROM range(40000))
SELECT CASE WHEN shop THEN 20 + r % 3 * 10 ELSE 1 + r % 3 END AS items,
       CASE WHEN shop THEN 1 + r / 3 % 5 ELSE 1 + r / 3 % 7 END AS weekday,
       CASE WHEN r / 105 % 2 = 0 THEN 'web' ELSE 'app' END AS channel,
       CASE WHEN shop THEN 'invoice' WHEN r / 210 % 10 < 3 + r / 105 % 2 * 4 THEN 'wallet' ELSE 'card' END AS payment
FROM dice;

SELECT component, round(weight, 2) AS weight, string_agg(member, ', ' ORDER BY member) AS items
FROM nmf_fit(orders, [items, weekday, channel, payment], 2, name => 'kinds')
WHERE dimension = 'items' AND probability > 0.01 GROUP BY component, weight ORDER BY component;

CREATE VIEW households AS SELECT * FROM cube_assign(kinds, orders) WHERE component = 1;

-- Among households, the search finds the one interaction that is there.
SELECT term, members, round(lambda, 2) AS lambda
FROM loglinear_fit(households, [items, weekday, channel, payment], criterion => 'bic', name => 'inside')
WHERE term LIKE '%*%';

SELECT model, round(g2, 1) AS g2, df, round(p_value, 2) AS p_value FROM cubes() WHERE name = 'inside';
