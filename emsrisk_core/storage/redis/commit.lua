-- Execute all commands, or none if a guarded field differs from the value read ("" if absent).
local guards, commands = cmsgpack.unpack(ARGV[1])
for _, guard in ipairs(guards) do
  local actual, expected = redis.call("HMGET", guard[1], unpack(guard[2])), guard[3]
  for i = 1, #expected do
    if (actual[i] or "") ~= expected[i] then
      return 0
    end
  end
end
for _, command in ipairs(commands) do
  redis.call(unpack(command))
end
return 1
