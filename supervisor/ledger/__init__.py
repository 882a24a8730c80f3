"""Pure logic on attempts: reading failures, the breaker, the guard and the briefing."""
