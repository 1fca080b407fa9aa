-- `corrected` is the test set, whole. Most training rows are copies, which stay on one side.
SELECT * FROM stratified_split(
  (SELECT * REPLACE (kdd_family(label) AS label), label AS attack_name,
          CASE WHEN source_file ~* '(^|/)corrected[^/]*$' THEN 'test' END AS split
   FROM raw),
  test => 0.2, validation => 0.1, seed => ${seed}, copies_together => true)
