"""Reports, plots and videos."""
