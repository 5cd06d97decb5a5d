"""Reader of FHIR R4 resources."""
