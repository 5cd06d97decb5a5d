"""Hospital data: charts, care episodes and chronic conditions."""
