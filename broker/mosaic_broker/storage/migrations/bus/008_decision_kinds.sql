-- bus.sqlite, format 8.

-- What the decision is, which alone settles what follows from its answer. The rule that raises it
-- sets it. It is NULL in the rows of earlier formats, whose kind is derived when they are read.
ALTER TABLE decisions ADD COLUMN kind TEXT;
