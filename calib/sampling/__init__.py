"""Questions to traces: joins an engine, a mode and a stopping rule."""
