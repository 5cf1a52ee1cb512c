"""From a trace to its answers, in one pass and in bounded memory."""
