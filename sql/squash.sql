-- Squashing. Run it with: cargo run --release -- -f sql/squash.sql

-- 1. The paper's example: two points have the mean, the variance and the skewness of four.
SELECT * FROM squash((SELECT * FROM VALUES (-3), (-1), (1), (3)), 3);

-- 2. 200,000 made-up loans. The log-odds of default are -3 + 4 * debt - 0.02 * income + 0.5 * renting.
CREATE TABLE loans AS
SELECT *, random() < 1 / (1 + exp(3 - 4 * debt + 0.02 * income - 0.5 * CAST(home = 'rent' AS INT))) AS defaulted
FROM (
  SELECT CASE WHEN random() < 0.4 THEN 'rent' ELSE 'own' END AS home, random() AS debt,
         20 - 30 * ln(1 - random()) AS income
  FROM range(200000)
);

-- Text and boolean columns become strata, and the others keep their moments up to order 3.
CREATE TABLE small AS SELECT * FROM squash(loans, 3, points => 500);

-- 3. Weighted sums of the 500 points are those of the table.
SELECT home, count(*) AS loans, avg(income) AS income, avg(debt * income) AS owed FROM loans GROUP BY home ORDER BY home;

SELECT home, sum(weight) AS loans, sum(weight * income) / sum(weight) AS income,
       sum(weight * debt * income) / sum(weight) AS owed
FROM small GROUP BY home ORDER BY home;

-- 4. A regression gives nearly the same estimates and standard errors.
SELECT term, whole.estimate, part.estimate AS squashed, whole.std_error, part.std_error AS squashed_std_error
FROM glm_fit(loans, defaulted, [debt, income, home], family => 'binomial') AS whole
JOIN glm_fit(small, defaulted, [debt, income, home], family => 'binomial', weight => weight) AS part USING (term);

-- 5. What was lost, beside samples of the same size.
SELECT * FROM squash_report(loans, small, response => defaulted, family => 'binomial');

-- 6. Zeros keep their exact share, and so does each level of a factor, without a stratum for each combination.
CREATE TABLE accounts AS
SELECT *, greatest(income - 80, 0) AS savings, 'branch ' || floor(40 * random()) AS branch FROM loans;

SELECT * FROM squash_report(accounts, (SELECT * FROM squash(accounts, 3, factors => [branch, home], points => 1000)))
WHERE statistic IN ('effective sample size', 'share of 0', 'distance');

-- 7. Real rows instead of pseudo-points.
SELECT * FROM squash(loans, 2, columns => [debt, income], method => 'subset', points => 6);
