"""What the commands write: tables, GeoJSON, pictures and pages."""
