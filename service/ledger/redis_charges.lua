-- The steps of a charge in Redis: reserve, commit, release and renew. One call runs one step,
-- and returns {'ok'}, or a refusal's name and its figures. `sqlite_charges.py` has the same steps
-- for SQLite, and `Ledger` in `interface.py` states their contract.

-- The key `outcome` holds the images that this lease was charged, or 'released', or 'repeated' once
-- a free repeat has been answered on its receipt. With it, a release can undo a commit whose reply
-- was lost, and a call that arrives after the release is refused.
local account, reservations, receipt, purchases, outcome, month_totals, daily_totals = unpack(KEYS)
local step, lease, name, request, attempt, purchase = unpack(ARGV, 1, 6)
local images, lease_seconds = tonumber(ARGV[7]), tonumber(ARGV[8])
local free_repeats, receipt_seconds, rate_seconds, outcome_seconds = unpack(ARGV, 9, 12)
local slot, month, day_and_model = unpack(ARGV, 13, 15)

local clock = redis.call('TIME')  -- Redis's own clock, since replicas' clocks differ.
local now = clock[1] + clock[2] / 1e6

-- Return the reservation under this lease's name, unless there is none or it has lapsed.
local function own_reservation()
    local stored = redis.call('HGET', reservations, name)
    local found = stored and cjson.decode(stored)
    return found and found.expires_at > now and found
end

-- Store a reservation under this lease's name, to last for a whole lease from the present.
local function store(reservation)
    reservation.expires_at = now + lease_seconds
    redis.call('HSET', reservations, name, cjson.encode(reservation))
end

-- Return the images in the account's other reservations, in all and in this lease's month, and
-- delete those that have lapsed. The attempt that this lease retries is left out, and its name is
-- returned too.
local function reserved_by_others()
    local fields, total, in_month, retried = redis.call('HGETALL', reservations), 0, 0, nil
    for index = 1, #fields, 2 do
        local reservation = cjson.decode(fields[index + 1])
        local is_same = reservation.request == request and reservation.images > 0
        if reservation.expires_at <= now then
            redis.call('HDEL', reservations, fields[index])
        elseif step == 'reserve' and attempt == 'retry' and is_same and not retried then
            retried = fields[index]
        elseif fields[index] ~= name then
            total = total + reservation.images
            if reservation.month == month then in_month = in_month + reservation.images end
        end
    end
    return total, in_month, retried
end

-- Return a refusal if the images do not fit the budget and the month's quota, beside the other
-- reservations. It ends with the month if it is the quota that refuses.
local function check_budget()
    local budget, used, monthly = unpack(redis.call('HMGET', account, 'budget', 'used', 'monthly'))
    if not used then return {'gone'} end
    local reserved, reserved_in_month = reserved_by_others()
    local budget_left, quota_left = math.huge, math.huge
    if tonumber(budget) then budget_left = math.max(0, budget - used) end
    if tonumber(monthly) then
        quota_left = math.max(0, monthly - (redis.call('ZSCORE', month_totals, slot) or 0))
    end
    if images > quota_left and quota_left < budget_left then return {'over', quota_left, month} end
    if images > budget_left then return {'over', budget_left, ''} end
    if images > budget_left - reserved then return {'reserved', budget_left, reserved, ''} end
    if images > quota_left - reserved_in_month then
        return {'reserved', quota_left, reserved_in_month, month}
    end
end

-- Set to 0 images the reservation of one open attempt at the same request, if there is one.
local function empty_earlier_attempt()
    local _, _, retried = reserved_by_others()
    if not retried then return end
    local reservation = cjson.decode(redis.call('HGET', reservations, retried))
    reservation.images = 0
    redis.call('HSET', reservations, retried, cjson.encode(reservation))
end

-- Add a number of images, given as text, to the account's usage, the day's purchase and the totals.
local function charge(count)
    redis.call('HINCRBY', account, 'used', count)
    if redis.call('HINCRBY', purchases, purchase, count) == 0 then
        redis.call('HDEL', purchases, purchase)
    end
    if tonumber(redis.call('ZINCRBY', month_totals, count, slot)) == 0 then
        redis.call('ZREM', month_totals, slot)
    end
    if redis.call('HINCRBY', daily_totals, day_and_model, count) == 0 then
        redis.call('HDEL', daily_totals, day_and_model)
    end
end

-- Take the images from the account's token bucket, or return a refusal. The bucket is stored as
-- the time at which it will be full again.
local function apply_rate_limit()
    local limit, full_at = unpack(redis.call('HMGET', account, 'rate_limit', 'bucket_full_at'))
    if not tonumber(limit) then return nil end
    local cost, owed = rate_seconds * images / limit, math.max(0, (tonumber(full_at) or 0) - now)
    local wait = owed - math.max(0, rate_seconds - cost)
    if wait > 0 then return {'rate', tonumber(limit), math.ceil(wait)} end
    redis.call('HSET', account, 'bucket_full_at', now + owed + cost)
end

local receipt_request, repeats, payer_outcome =
    unpack(redis.call('HMGET', receipt, 'request', 'free_repeats', 'outcome'))
local own, steps = own_reservation(), {}
local may_repeat = attempt ~= 'first' or (own and own.images == 0)
local is_free = may_repeat and receipt_request and tonumber(repeats) > 0

-- Return a refusal if the lease is already settled, reuses a key, or does not fit the budget.
local function check_lease()
    if redis.call('EXISTS', outcome) == 1 then return {'late'} end
    if receipt_request and receipt_request ~= request then return {'reused'} end
    if not is_free then return check_budget() end
end

function steps.reserve()
    if own and own.request ~= request then return {'reused'} end
    local refusal = check_lease() or apply_rate_limit()
    if refusal then return refusal end
    if is_free then return nil end
    if attempt == 'retry' then empty_earlier_attempt() end
    store({lease = lease, request = request, images = images, month = month})
end

function steps.commit()
    local refusal = check_lease()
    if refusal then return refusal end
    redis.call('HDEL', reservations, name)
    if is_free then
        redis.call('HINCRBY', receipt, 'free_repeats', -1)
        -- The charge is now this answer's price, and so can no longer be undone.
        if payer_outcome then redis.call('SET', payer_outcome, 'repeated', 'EX', outcome_seconds) end
        return nil
    end
    charge(ARGV[7])
    redis.call('SET', outcome, ARGV[7], 'EX', outcome_seconds)
    if request ~= '' then
        redis.call('HSET', receipt, 'request', request, 'free_repeats', free_repeats,
            'outcome', outcome)
        redis.call('EXPIRE', receipt, receipt_seconds)
    end
end

function steps.release()
    if own and own.lease == lease then redis.call('HDEL', reservations, name) end
    local charged = redis.call('GET', outcome)
    if tonumber(charged) then
        charge('-' .. charged)
        if payer_outcome == outcome then redis.call('DEL', receipt) end
    end
    redis.call('SET', outcome, 'released', 'EX', outcome_seconds)
end

function steps.renew()
    if own then store(own) end
end

return steps[step]() or {'ok'}
