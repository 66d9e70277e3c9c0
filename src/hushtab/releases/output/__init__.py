"""Writing a release's folder, report and workbook."""
