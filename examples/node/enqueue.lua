local count = redis.call('XLEN', KEYS[1])
local bytes = count > 0 and tonumber(redis.call('GET', KEYS[2])) or 0
local added = 0
for i = 1, #ARGV, 4 do
  if count + added >= 32768 or bytes >= 67108864 then break end
  redis.call('XADD', KEYS[1], '*',
    'token', ARGV[i], 'intent', ARGV[i + 1], 'content', ARGV[i + 2], 'reply', ARGV[i + 3])
  bytes = bytes + #ARGV[i + 1] + #ARGV[i + 2]
  added = added + 1
end
redis.call('SET', KEYS[2], bytes, 'EX', 604800)
redis.call('EXPIRE', KEYS[1], 604800)
return added
