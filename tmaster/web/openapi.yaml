openapi: 3.1.0
info:
  title: tmaster
  version: filled in when served
  description: The routes of salt-api, and under /master what the master knows without asking a minion.
servers: [{url: .}]
security: [{header: []}, {bearer: []}, {cookie: []}]

x-replies:
  text: &text {description: Plain text., content: {text/plain: {schema: {type: string}}}}
  errors: &errors
    "4XX": {$ref: "#/components/responses/Error"}
    "503": {$ref: "#/components/responses/Error"}
    "504": {$ref: "#/components/responses/Error"}
  results: &results
    <<: *errors
    "200":
      description: One result for each command, and one for each minion of a batch.
      content: {application/json: {schema: {$ref: "#/components/schemas/Results"}}}
  keys: &keys
    <<: *errors
    "200":
      description: By the folder of each state.
      content: {application/json: {schema: {type: object, required: [return], properties: {return: {type: object}}}}}

paths:
  /:
    get:
      summary: The client types. A browser is sent on to the console.
      security: []
      responses:
        <<: *errors
        "200":
          description: A welcome.
          content:
            application/json:
              schema: {type: object, required: [return, clients], properties: {clients: {$ref: "#/components/schemas/Names"}}}
    post:
      summary: Run commands.
      requestBody:
        required: true
        content:
          application/json: &commands
            schema:
              anyOf:
                - {$ref: "#/components/schemas/Command"}
                - {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Command"}}
            example: {client: local, tgt: "*", fun: test.ping}
          application/x-yaml: *commands
          application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/Command"}}
      responses: *results
  /run:
    post:
      summary: Run commands, each with its own credentials.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              anyOf:
                - &signed {allOf: [{$ref: "#/components/schemas/Command"}, {$ref: "#/components/schemas/Credentials"}]}
                - {type: array, maxItems: 1000, items: *signed}
      responses: *results
  /login:
    get:
      summary: The back ends that a login may name.
      security: []
      responses:
        <<: *errors
        "200":
          description: An invitation.
          content:
            application/json:
              schema: {type: object, required: [return, eauth], properties: {eauth: {$ref: "#/components/schemas/Names"}}}
    post:
      summary: Log in. The token also comes as the header X-Auth-Token and the cookie session_id.
      parameters:
        - {name: console, in: query, description: 1 gives the cookie a name of this master's own., schema: {enum: [0, 1]}}
      security: []
      requestBody: &password
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Password"}}
          application/x-www-form-urlencoded: {schema: {$ref: "#/components/schemas/Password"}}
      responses:
        <<: *errors
        "200":
          description: The session.
          content:
            application/json:
              schema:
                type: object
                required: [return]
                properties:
                  return: {type: array, items: {type: object, required: [token, start, expire, user, eauth, perms]}}
  /logout:
    post:
      summary: Revoke the token, and end its event streams.
      responses:
        <<: *errors
        "200": {description: Done., content: {application/json: {schema: {type: object, required: [return]}}}}
  /token:
    post:
      summary: A token for /run, without a cookie. Needs the client runner.
      security: []
      requestBody: *password
      responses:
        <<: *errors
        "200":
          description: The token.
          content:
            application/json: {schema: {type: array, items: {type: object, required: [token, name, eauth, start, expire]}}}
  /minions:
    get:
      summary: Run grains.items. With limit, only on one page of minions, and _links.next leads on.
      parameters:
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000}}
        - {name: after, in: query, description: The last id of the previous page., schema: {type: string}}
      responses: *results
    post:
      summary: Start jobs, as the client local_async.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              anyOf:
                - {$ref: "#/components/schemas/Job"}
                - {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Job"}}
      responses:
        <<: *errors
        "202":
          description: The jid and the minions of each job.
          content: {application/json: {schema: {$ref: "#/components/schemas/Results"}}}
  /minions/{id}:
    get:
      summary: Run grains.items on the minions that match a glob.
      parameters: [&id {name: id, in: path, required: true, schema: {type: string, minLength: 1, examples: [web1]}}]
      responses: *results
  /jobs:
    get:
      summary: Run jobs.list_jobs. With limit, the latest jobs, and _links.next leads on.
      parameters:
        - *limit
        - &before {name: before, in: query, description: The last jid of the previous page., schema: {type: string}}
      responses: *results
  /jobs/{jid}:
    get:
      summary: Run jobs.list_job.
      parameters: [&jid {name: jid, in: path, required: true, schema: {type: string, minLength: 1}}]
      responses: *results
  /keys:
    get:
      summary: Run key.list_all.
      responses: *keys
    post:
      summary: Make a key pair, and accept its public key.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - {$ref: "#/components/schemas/Credentials"}
                - type: object
                  required: [mid]
                  properties: {mid: {type: string}, force: {type: boolean}, keysize: {type: integer}}
      responses:
        <<: *errors
        "200": {description: minion.pub and minion.pem., content: {application/x-tar: {}}}
  /keys/{id}:
    get:
      summary: Run key.finger.
      parameters: [*id]
      responses: *keys
  /events:
    get:
      summary: The events that the ACL lets the caller see.
      parameters:
        - {name: tag, in: query, description: Only tags that start with this., schema: {type: string}}
        - name: verdicts
          in: query
          description: With 1, the return of a job has a verdict beside its tag and data.
          schema: {type: integer, minimum: 0, maximum: 1}
      responses:
        <<: *errors
        "200": {description: 'Server-sent events, each {"tag": ..., "data": ...}.', content: {text/event-stream: {}}}
  /hook/{path}:
    post:
      summary: Fire salt/netapi/hook/PATH. The path may be empty, or have several segments.
      parameters: [{name: path, in: path, required: true, schema: {type: string, maxLength: 512}}]
      requestBody: {content: {application/json: {schema: {}}, text/plain: {schema: {type: string}}}}
      responses:
        <<: *errors
        "200": {description: Fired., content: {application/json: {schema: {type: object, required: [success]}}}}
  /stats:
    get:
      summary: The counters and gauges of /metrics, as data.
      responses:
        <<: *errors
        "200": {description: By name., content: {application/json: {schema: {type: object, required: [tmaster]}}}}
  /metrics:
    get:
      summary: Prometheus's text format. Takes a login, or tmaster.web.metrics_token.
      responses: {<<: *errors, "200": *text}
  /healthz:
    get:
      summary: Whether the process answers.
      security: []
      responses: {"200": *text, "4XX": {$ref: "#/components/responses/Error"}}
  /readyz:
    get:
      summary: Whether the master serves minions. If not, the reasons.
      security: []
      responses: {"200": *text, "503": *text, "4XX": {$ref: "#/components/responses/Error"}}
  /master/session:
    get:
      summary: Who is logged in, and what that user may do.
      responses:
        <<: *errors
        "200":
          description: The session.
          content: {application/json: {schema: {type: object, required: [user, master, clients, may]}}}
  /master/minions:
    get:
      summary: Minions by id, with their presence, their health and some cached grains.
      parameters:
        - *limit
        - &offset {name: offset, in: query, schema: {type: integer, minimum: 0, maximum: 1000000000}}
        - {name: state, in: query, schema: {enum: [all, connected, away, failed, drifted, unseen, blocked]}}
        - {name: unseen, in: query, description: Seconds (a week)., schema: {type: integer, minimum: 0, maximum: 10000000000}}
        - name: search
          in: query
          description: Up to 8 words. Each is part of the id, the start of the last address, a glob on either, or GRAIN:GLOB.
          schema: {type: string, examples: ["os:Deb* web"]}
      responses:
        <<: *errors
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [minions, total, counts]
                properties:
                  minions: {type: array, items: {$ref: "#/components/schemas/Minion"}}
                  total: {type: integer}
                  counts: &counts {type: object, additionalProperties: {type: integer}}
  /master/minions/{id}:
    get:
      summary: One minion, with all its cached grains.
      parameters: [*id]
      responses:
        <<: *errors
        "200": {description: The minion., content: {application/json: {schema: {$ref: "#/components/schemas/Minion"}}}}
  /master/preview:
    post:
      summary: Whom a job would reach and with which values, among the minions that the user sees. Nothing is sent.
      requestBody: &typed {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TypedJob"}}}}
      responses:
        <<: *errors
        "200":
          description: Ids that are missing were named in a list, and have no accepted key.
          content:
            application/json:
              schema:
                type: object
                required: [minions, away, missing, arguments, options]
                properties:
                  arguments: &values {type: array, items: {type: object, required: [name, kind, json]}}
                  options: *values
                additionalProperties: {$ref: "#/components/schemas/Names"}
  /master/run:
    post:
      summary: Start a job, as the client local_async.
      requestBody: *typed
      responses:
        <<: *errors
        "202": {description: The jid and the minions., content: {application/json: {schema: {type: object}}}}
  /master/run/{jid}:
    get:
      summary: A stored job as it would be typed.
      parameters: [*jid]
      responses:
        <<: *errors
        "200":
          description: The fields of the Run page.
          content: {application/json: {schema: {type: object, required: [tgt, tgt_type, fun, words]}}}
  /master/keys:
    get:
      summary: The keys of one state, by id.
      parameters:
        - *limit
        - *offset
        - {name: state, in: query, schema: {enum: [pending, accepted, rejected, denied], default: pending}}
        - {name: search, in: query, description: Part of the id or the fingerprint., schema: {type: string}}
      responses:
        <<: *errors
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [keys, total, counts]
                properties:
                  keys: {type: array, items: {type: object, required: [id, fingerprint, address, first_seen, others]}}
                  total: {type: integer}
                  counts: *counts
  /master/jobs:
    get:
      summary: Jobs, the latest first. Give next as before for the following page.
      parameters:
        - *limit
        - *before
        - {name: function, in: query, description: A glob., schema: {type: string, maxLength: 256}}
        - {name: target, in: query, description: A glob., schema: {type: string, maxLength: 256}}
      responses:
        <<: *errors
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [jobs, next]
                properties:
                  jobs: {type: array, items: {type: object, required: [jid, fun, arg, tgt, tgt_type, user]}}
                  next: {type: [string, "null"]}
  /master/jobs/{jid}:
    get:
      summary: A job with up to 4 MiB of returns, failures and changes first. The rest have changed instead of return.
      description: Each has a verdict, which is failed, would_change, changed or succeeded.
      parameters:
        - *jid
        - {name: minion, in: query, description: "Only this minion's return, of any size.", schema: {type: string}}
      responses:
        <<: *errors
        "200":
          description: The job.
          content:
            application/json: {schema: {type: object, required: [jid, fun, arg, tgt, tgt_type, user, minions, returns]}}
  /master/jobs/{jid}/find:
    post:
      summary: Why each minion that owes a return has not given it. Connected ones are sent saltutil.find_job.
      description: The map silent says away, held, at_work or lost. A minion that did not answer is left out.
      parameters: [*jid]
      responses:
        <<: *errors
        "200": {description: The reasons., content: {application/json: {schema: {type: object, required: [silent]}}}}
  /master/health:
    get:
      summary: How many minions meet each condition, now and over time.
      parameters:
        - {name: seconds, in: query, description: Of history (a day)., schema: {type: integer, minimum: 1, maximum: 10000000000}}
      responses:
        <<: *errors
        "200":
          description: The history is null unless the user sees all keys and all jobs.
          content: {application/json: {schema: {type: object, required: [counts, history, is_filling]}}}
  /master/record/jobs:
    get:
      summary: Summaries of jobs, the latest first. Give next as before for the following page.
      parameters:
        - *limit
        - *before
        - {name: minion, in: query, description: Adds that minion's verdict and retcode., schema: {type: string}}
        - {name: user, in: query, schema: {type: string}}
        - &since {name: since, in: query, description: "Seconds, or a time such as 2d.", schema: {type: string, examples: [2d]}}
        - {name: failed, in: query, schema: {type: boolean}}
        - {name: runners, in: query, schema: {type: boolean, default: true}}
        - {name: function, in: query, description: "With * and ?.", schema: {type: string}}
        - {name: target, in: query, description: "With * and ?.", schema: {type: string}}
        - {name: jid, in: query, description: "With * and ?.", schema: {type: string}}
      responses:
        <<: *errors
        "200": {description: A page., content: {application/json: {schema: {type: object, required: [jobs, next]}}}}
  /master/record/states:
    get:
      summary: The states that fail most, change on every run, or take longest.
      parameters: [*limit, *since, {name: order, in: query, schema: {enum: [failed, changed, slow]}}]
      responses:
        <<: *errors
        "200": {description: The states., content: {application/json: {schema: {type: object, required: [states]}}}}
  /master/runs:
    get:
      summary: The orchestrations and rollouts that have not ended.
      responses:
        <<: *errors
        "200": &object {description: The answer., content: {application/json: {schema: {type: object}}}}
    post:
      summary: Start a rollout. It needs the client local_batch, and answers with the jid.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [job, pace]
              properties:
                job: {type: object, description: "As for the client local: tgt, fun, arg and so on."}
                pace:
                  type: object
                  required: [batch]
                  properties:
                    batch: {description: "A count or a percentage; or several, as a list or with commas."}
                    max_failures: {description: A count or a percentage.}
                    pause: {type: number}
                    health: {type: array, description: A function and its arguments.}
                    approve: {type: boolean}
      responses: {<<: *errors, "202": *object}
  /master/runs/{jid}:
    get:
      summary: A run's status, and its steps with what each needs.
      parameters:
        - *jid
        - {name: result, in: query, description: "1 adds an orchestration's result.", schema: {type: integer}}
      responses: {<<: *errors, "200": *object}
    post:
      summary: Steer a run, or cancel any job. The status is 409 if the run is not in a state for that.
      parameters: [*jid]
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [action], properties: {action: {enum: [pause, resume, approve, halt, cancel]}}}
      responses: {<<: *errors, "200": *object}
  /master/runs/{jid}/news:
    get:
      summary: What has happened in a run. Ask again with the position of the answer, until is_over.
      parameters:
        - *jid
        - {name: position, in: query, schema: {type: integer, minimum: 0}}
        - {name: wait, in: query, description: Seconds to wait for news., schema: {type: integer, minimum: 0, maximum: 30}}
      responses: {<<: *errors, "200": *object}
  /master/runs/{jid}/step:
    get:
      summary: One step's result, as Salt gives it.
      parameters: [*jid, {name: index, in: query, schema: {type: integer, minimum: 0}}]
      responses: {<<: *errors, "200": *object}
  /master/load:
    get:
      summary: The master's load over the last hour.
      parameters: [{name: after, in: query, description: Unix time., schema: {type: integer, minimum: 0}}]
      responses:
        <<: *errors
        "200":
          description: Rates are per second.
          content:
            application/json:
              schema:
                type: object
                required: [interval, samples]
                properties: {samples: {type: array, items: {type: object, additionalProperties: {type: number}}}}

components:
  securitySchemes:
    header: {type: apiKey, in: header, name: X-Auth-Token}
    bearer: {type: http, scheme: bearer}
    cookie: {type: apiKey, in: cookie, name: session_id}
  responses:
    Error:
      description: The status, and the cause.
      content:
        application/json:
          schema:
            type: object
            required: [status, return]
            properties: {status: {type: integer}, return: {type: string}}
  schemas:
    Names: {type: array, items: {type: string}}
    Seconds: {type: [number, "null"], minimum: 0, maximum: 1000000000}
    Results: {type: object, required: [return], properties: {return: {type: array}, _links: {type: object}}}
    Minion:
      type: object
      required: [id, connected, address, grains]
      properties:
        id: {type: string}
        connected: {type: boolean}
        address: {type: [string, "null"]}
        last_seen: {type: [number, "null"]}
        last_address: {type: [string, "null"]}
        obstacle: {enum: [pending, denied, rejected, pillar, null]}
        last_run: {type: [object, "null"]}
        last_highstate: {type: [object, "null"]}
        last_dry_run: {type: [object, "null"]}
        grains: {type: [object, "null"], description: Null if none are cached or the ACL hides them.}
    Password:
      type: object
      required: [eauth, username, password]
      properties:
        eauth: {type: string}
        username: {type: string}
        password: {type: string, format: password}
        token_expire: {type: number, description: Seconds. It counts under token_expire_user_override.}
    Credentials:
      anyOf:
        - {$ref: "#/components/schemas/Password"}
        - {type: object, required: [token], properties: {token: {type: string}}}
    Job:
      type: object
      required: [tgt, fun]
      properties:
        tgt: {anyOf: [{type: string}, {$ref: "#/components/schemas/Names"}]}
        tgt_type: {enum: [glob, pcre, list, grain, grain_pcre, pillar, pillar_pcre, pillar_exact, ipcidr, compound, nodegroup]}
        delimiter: {type: string}
        fun: {anyOf: [{type: string}, {$ref: "#/components/schemas/Names"}]}
        arg: {type: array}
        kwarg: {type: object}
        ret: {type: string, description: Returners.}
        jid: {type: string}
        metadata: {type: object}
        timeout: {$ref: "#/components/schemas/Seconds"}
    TypedJob:
      description: words stands in place of arg and kwarg. The job that again names supplies the fields that are left out.
      anyOf:
        - {$ref: "#/components/schemas/Job"}
        - {type: object, required: [again]}
      properties:
        words: {$ref: "#/components/schemas/Names"}
        again: {type: string}
    Command:
      anyOf:
        - allOf:
            - {$ref: "#/components/schemas/Job"}
            - type: object
              required: [client]
              properties:
                client: {enum: [local, local_async, local_batch, local_subset]}
                full_return: {type: boolean}
                gather_job_timeout: {$ref: "#/components/schemas/Seconds"}
                batch: {type: [string, integer, "null"], description: "For local_batch: a count, or a share such as 10%."}
                batch_wait: {$ref: "#/components/schemas/Seconds"}
                failhard: {type: boolean}
                raw: {type: boolean, description: "For local_batch: each minion's return event."}
                subset: {type: integer, minimum: 1}
        - type: object
          description: Any other field is a keyword argument.
          required: [client, fun]
          properties:
            client: {enum: [runner, runner_async, wheel, wheel_async]}
            fun: {type: string, examples: [jobs.list_jobs, key.list_all]}
            arg: {type: array}
            kwarg: {type: object}
            full_return: {type: boolean}
            timeout: {$ref: "#/components/schemas/Seconds"}
