"""Can the dose be lowered? Model observers on lesions inserted into scans that have no twin."""
