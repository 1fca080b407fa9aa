SELECT * FROM stratified_split(
  (SELECT * REPLACE (kdd_family(label) AS label), label AS attack_name,
          CASE WHEN ${split} = 'official' AND source_file ~* '(^|/)KDDTest[^/]*$' THEN 'test' END AS split
   FROM raw),
  test => 0.2, validation => 0.1, seed => ${seed}, copies_together => true)
