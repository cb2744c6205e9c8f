-- For wrk: submits the module whose digest is the first argument, with the others as the job's.
function init(args)
  local quoted = {}
  for i = 2, #args do
    quoted[#quoted + 1] = '"' .. args[i] .. '"'
  end
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = string.format('{"module":"%s","args":[%s]}', args[1], table.concat(quoted, ","))
end
