goal: Get the tests of stats.py to pass
agent: {command: python3 -B ../repair_agent.py stats.py}
check: python3 -B -m unittest
protect: [test_stats.py]
