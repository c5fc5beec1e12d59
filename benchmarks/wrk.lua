-- Posts the lines of a file in turn, and ends its output with one line of JSON.

local requests, position, threads = {}, 0, {}
answered = 0 -- global, so that done() can read it from the thread

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body))
  end
end

function request()
  position = position % #requests + 1
  return requests[position]
end

function response(status)
  if status == 200 then
    answered = answered + 1
  end
end

function done(summary, latency)
  local errors, answered = summary.errors, threads[1]:get("answered")
  print(string.format(
    '{"completed": %d, "per_second": %f, "median_ms": %f, "non_200": %d, "socket_errors": %d}',
    answered,
    answered / summary.duration * 1e6,
    latency:percentile(50) / 1e3,
    summary.requests - answered,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
