"""From what was seen to what it means: findings, forecasts and the report."""
