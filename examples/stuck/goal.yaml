goal: Get the tests of prices.py to pass
agent: {command: python3 -B ../repair_agent.py prices.py}
check: python3 -B -m unittest
protect: [test_prices.py]
