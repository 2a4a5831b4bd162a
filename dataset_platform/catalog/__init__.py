"""Looking at a project's datasets: search, descriptions, batches, open problems and ad hoc SQL. No table is changed."""
