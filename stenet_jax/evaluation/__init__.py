"""Metrics of models and of directories of saliency maps, reports and dataset audits."""
