"""Reports: tables, figures and one HTML page, from runs or a study."""
