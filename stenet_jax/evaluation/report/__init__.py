"""Reports that compare many methods on many datasets."""
