"""Cost measurements, ablations and visualisations of the attention modules."""
