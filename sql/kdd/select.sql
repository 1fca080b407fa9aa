-- Drops the columns that never vary.
SELECT * FROM select_features(balanced, method => 'variation')
