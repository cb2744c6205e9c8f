-- Helpers for the other files here. Each change of state is one call of one function. So it costs one
-- round trip, a frozen client holds no lock, and plans are cached even behind a connection pooler.

-- Raises an error whose SQLSTATE carries an HTTP status, and whose detail carries wisk's error code.
create or replace function wisk.refuse(status integer, code text, message text) returns void language plpgsql as $$
begin
    raise exception using errcode = 'WK' || status, detail = code, message = message;
end $$;

-- Turns milliseconds since 1970 into a timestamp.
create or replace function wisk.time_of(millis numeric) returns timestamptz language sql stable
return to_timestamp(0) + millis::double precision * interval '1 millisecond';
