-- bus.sqlite, format 5.

-- The human may answer a question in their own words: with a note, and no choice.
DROP TRIGGER decision_events_rules;
CREATE TRIGGER decision_events_rules BEFORE INSERT ON decision_events WHEN NEW.op != 'seen' BEGIN
    SELECT CASE
        WHEN EXISTS (SELECT 1 FROM decision_events WHERE decision = d.id AND op != 'seen')
            THEN RAISE(ABORT, 'decision already closed')
        WHEN NEW.op = 'resolved' AND NOT EXISTS (
            SELECT 1 FROM json_each(d.options) WHERE json_extract(value, '$.key') = NEW.choice
                AND ifnull(json_extract(value, '$.approves'), 0) = NEW.approves)
            AND NOT (d.action IS NULL AND NEW."by" = 'human' AND NEW.choice IS NULL
                AND NEW.approves IS 0 AND NEW.note IS NOT NULL)
            THEN RAISE(ABORT, 'the choice is not one of the options')
        WHEN NEW.op = 'resolved' AND NEW."by" NOT IN ('human', d.route_to)
            THEN RAISE(ABORT, 'the decision was routed to someone else')
    END FROM decisions d WHERE d.id = NEW.decision;
END;
