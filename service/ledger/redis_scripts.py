"""The short Lua scripts by which the Redis ledger makes a change of several keys atomic.

The long ones are files of their own: `redis_charges.lua` and `redis_upgrade.lua`.
"""

# A script that changes an account starts with this. It takes the log's two lists and the change
# from the end of KEYS and ARGV.
LOG_FUNCTION = """
local log, account_log, change = table.remove(KEYS), table.remove(KEYS), table.remove(ARGV)
local function log_change()
    redis.call('LPUSH', log, change)
    redis.call('LPUSH', account_log, change)
end
"""

INSERT_ACCOUNT = """
local account, by_name, by_key, grants, taken = unpack(KEYS)
local slot, name, key_hash, grant = unpack(ARGV, 1, 4)
if redis.call('HEXISTS', by_name, name) == 1 or redis.call('SADD', taken, slot) == 0 then
    return 0
end
redis.call('RPUSH', grants, grant)
redis.call('HSET', by_name, name, slot)
redis.call('HSET', by_key, key_hash, slot)
redis.call('HSET', account, unpack(ARGV, 5))
log_change()
return 1
"""

ADD_SLOT = """
local account, grants, taken = unpack(KEYS)
local slot, grant, others = unpack(ARGV)
if (redis.call('HGET', account, 'other_slots') or '') ~= others then return end
if redis.call('SADD', taken, slot) == 0 then return end
redis.call('RPUSH', grants, grant)
redis.call('HSET', account, 'other_slots', others .. slot .. ' ')
"""

SET_KEY = """
local account, by_key = KEYS[1], KEYS[2]
local slot, key_hash, now = unpack(ARGV)
redis.call('HDEL', by_key, redis.call('HGET', account, 'key_hash'))
redis.call('HSET', account, 'key_hash', key_hash, 'key_changed_at', now)
if key_hash ~= '' then redis.call('HSET', by_key, key_hash, slot) end
log_change()
"""

ADD_BUDGET = """
if not tonumber(redis.call('HGET', KEYS[1], 'budget')) then return 0 end
redis.call('HINCRBY', KEYS[1], 'budget', ARGV[1])
log_change()
return 1
"""

LIST_REPLICA = """
local now = redis.call('TIME')[1]
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""

# An account's coverage is a hash with a field for each grid, and a 0 or a 1 for each bucket.
FILL_BUCKETS = """
local coverage, account, grid, size = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
local before = redis.call('HGET', coverage, grid) or string.rep('0', size)
local after = before
for place = 3, #ARGV do
    after = after:sub(1, ARGV[place]) .. '1' .. after:sub(ARGV[place] + 2)
end
local _, filled = after:gsub('1', '1')
if after ~= before then
    redis.call('HSET', coverage, grid, after)
    redis.call('HSET', account, 'coverage', filled / size)
end
return filled
"""
