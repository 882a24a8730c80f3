"""Pure logic on attempts: the breaker, the guard and the briefing."""
