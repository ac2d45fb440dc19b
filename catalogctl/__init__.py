"""Release prompts, tool schemas and serving configs as signed OCI artifacts."""
