"""The alerts and the dashboard."""
