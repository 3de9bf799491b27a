"""From what users hand over to what kernels read: frames, the schema, tables and bins."""
