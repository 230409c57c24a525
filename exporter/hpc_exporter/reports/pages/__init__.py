"""What `/me` and a job's page show. Both are put together from the reports' own answers."""
