-- The improved release marks flows that carry no attack as `attempted`, and its authors count them as benign.
SELECT * FROM benchmark_split(
  (SELECT * REPLACE (CASE WHEN ends_with(label, '_attempted') THEN 'benign' ELSE label END AS label) FROM raw),
  method => ${split}, seed => ${seed})
