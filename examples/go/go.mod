module payout

go 1.19
