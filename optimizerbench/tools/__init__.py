"""One job of a user each: compare, check, animate, minimize and run one optimizer."""
