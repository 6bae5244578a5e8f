-- bus.sqlite, format 10.

-- That of the row's task when it was counted, or else that of its turn.
ALTER TABLE usage ADD COLUMN requirement TEXT;
-- 1 if a subscription paid for it, which is why it has no cost.
ALTER TABLE usage ADD COLUMN subscription INTEGER;
-- The day's dollars up to and with this row. From this format on, the two totals of tokens beside
-- it take a cached token as a tenth.
ALTER TABLE usage ADD COLUMN business_usd REAL;
