-- Bring a ledger in Redis up to the present format, and return the version that was found. Each
-- version only adds keys and fields. `redis_rows.py` describes the keys.

local version, by_name, grants, taken, registrations, daily_totals = unpack(KEYS)
local newest, now, account, purchases, month_totals = unpack(ARGV)

local found = tonumber(redis.call('GET', version)) or 0
if found >= tonumber(newest) then return found end
redis.call('SET', version, newest)

-- Before version 5, slots were given in order, and most likely served under a registration of
-- 1,000 slots, the default then.
if redis.call('EXISTS', grants) == 0 then
    for slot = 0, redis.call('HLEN', by_name) - 1 do
        local name = redis.call('HGET', account .. slot, 'name')
        redis.call('RPUSH', grants, cjson.encode({slot, name, cjson.null, cjson.null}))
        redis.call('SADD', taken, slot)
        redis.call('HSET', registrations, '', cjson.encode({'', 1000, tonumber(now)}))
    end
end

-- Version 6 dates each account by its first slot, and adds up the purchases by month and by day.
for _, grant in ipairs(redis.call('LRANGE', grants, 0, -1)) do
    local slot, name, given_at = unpack(cjson.decode(grant))
    if given_at ~= cjson.null and redis.call('HGET', account .. slot, 'name') == name then
        redis.call('HSETNX', account .. slot, 'opened_at', given_at)
    end
end
for _, slot in ipairs(redis.call('HVALS', by_name)) do
    local fields = redis.call('HGETALL', purchases .. slot)
    for index = 1, #fields, 2 do
        local day, model = unpack(cjson.decode(fields[index]))
        redis.call('ZINCRBY', month_totals .. day:sub(1, 7), fields[index + 1], slot)
        redis.call('HINCRBY', daily_totals, day .. ' ' .. model, fields[index + 1])
    end
end
return found
