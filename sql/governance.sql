-- The paper's results on its Governance cube: Missaoui, Goutte, Kouomou Choupo and Boujenoui,
-- "A Probabilistic Model for Data Cube Compression and Query Approximation", Table 1 and section 4.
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

-- Backward elimination at 5% gives the paper's model: G² 23.06 on 21 degrees of freedom, or 17 without its zero margins.
SELECT term, members, round(lambda, 3) AS lambda
FROM loglinear_fit(governance, [qi, size, duality, ussx], criterion => 'test', weight => firms, name => 'loglinear')
WHERE term = 'qi*duality';

-- AIC picks three components. The paper prints G² 35, which no fit reaches: the best known is 39.46.
SELECT component, round(weight, 3) AS weight, dimension, member, round(probability, 2) AS probability
FROM nmf_fit(governance, [qi, size, duality, ussx], weight => firms, name => 'nmf')
WHERE component = 3;

-- Table 3.
SELECT name, model, parameters, df, round(compression, 3) AS compression, round(g2, 2) AS g2,
       round(p_value, 3) AS p_value
FROM cubes();

-- Figure 2: deviance against size, for every model that was tried.
SELECT model, parameters, round(g2, 2) AS g2, chosen FROM cube_search(loglinear)
UNION ALL SELECT model, parameters, round(g2, 2), chosen FROM cube_search(nmf)
ORDER BY parameters, g2;

-- The errors of Table 5, for each pair of dimensions.
SELECT margin, round(error, 3) AS error, round(mean_abs_error, 2) AS mean, round(sd_abs_error, 2) AS deviation
FROM cube_check(nmf, governance);

-- The cells that the log-linear model explains least.
SELECT qi, size, duality, ussx, observed, round(expected, 1) AS expected, round(p_value, 3) AS p_value
FROM cube_outliers(loglinear, governance) LIMIT 3;
