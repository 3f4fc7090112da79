"""What every other part needs: errors, types, progress, limits, threads and staged output."""
