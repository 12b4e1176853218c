# Well-known error messages. docs/reference/error-catalog.md describes the format.
# The first matching entry wins, so specific wordings precede the general ones that they accompany.
# Give each alternative a long literal outside any group: it runs only on lines that contain it.
technologies:
  - {name: PostgreSQL, ports: [5432, 6432], keywords: [postgres, pgbouncer, postgis, timescale, spilo, pgvector]}
  - {name: MySQL, ports: [3306], keywords: [mysql, mariadb, percona-xtradb, percona-server, "percona:", proxysql]}
  - {name: Redis, ports: [6379], keywords: [redis, valkey, keydb, dragonfly]}
  - {name: MongoDB, ports: [27017], keywords: [mongo]}
  - {name: Kafka, ports: [9092, 9093], keywords: [kafka, redpanda]}
  - {name: RabbitMQ, ports: [5672, 5671], keywords: [rabbit, amqp]}
  - {name: Elasticsearch, ports: [9200], keywords: [elasticsearch, opensearch]}
  - {name: Memcached, ports: [11211], keywords: [memcache]}
  - {name: Kubernetes API}
  - {name: nginx}

errors:
  # PostgreSQL. Its clients repeat the server's text.
  - reason: AuthenticationFailed
    technology: PostgreSQL
    patterns:
      - '(?:password|LDAP|certificate) authentication failed for user|(?:FATAL|ERROR|pq): +SASL authentication failed'
      - 'no pg_hba\.conf entry for|pg_hba\.conf rejects connection'
      - 'fe_sendauth: no password supplied|client password must be a string'
      - 'FATAL: +role "[^"]+" does not exist|is not permitted to log in'
  - reason: PermissionDenied
    technology: PostgreSQL
    patterns:
      - 'permission denied for (?:table|relation|schema|database|sequence|view|function)'
      - 'must be owner of (?:table|relation|schema|database)|violates row-level security policy'
    nextStep: Grant the privilege to the client's role.
  - reason: ConnectionLimitReached
    technology: PostgreSQL
    patterns:
      - 'sorry, too many clients already|remaining connection slots are reserved'
      - 'too many connections for (?:role|database)|no more connections allowed \(max_'
    nextStep: Find who holds the connections in pg_stat_activity. Shrink its pool, or raise max_connections.
  - reason: DependencyReadOnly
    technology: PostgreSQL
    patterns: ['cannot execute [A-Za-z ()]+ in a read-only transaction']
    nextStep: Check that clients connect to the primary, and that default_transaction_read_only is off.
  - reason: DependencyOutOfMemory
    technology: PostgreSQL
    patterns: ['out of shared memory', 'OutOfMemory: (?:ERROR: +)?out of memory', '(?:ERROR|pq): +out of memory', 'SQLSTATE[ \[]53200']
  - reason: DependencyTimeout
    technology: PostgreSQL
    patterns: ['canceling statement due to (?:statement|lock) timeout', 'query_wait_timeout']
    nextStep: Look for a session that holds a lock, or a slow query, in pg_stat_activity and pg_locks.

  # MySQL and MariaDB
  - reason: PermissionDenied
    technology: MySQL
    patterns:
      - 'command denied to user'
      - 'Access denied for user [^ ]+ to database|Access denied; you need'
    nextStep: Grant the privilege to the client's account.
  - reason: AuthenticationFailed
    technology: MySQL
    patterns: ['Access denied for user', 'ER_ACCESS_DENIED_ERROR', 'is not allowed to connect to this (?:MySQL|MariaDB) server']
  - reason: ConnectionLimitReached
    technology: MySQL
    patterns:
      - 'Too many connections|ER_CON_COUNT_ERROR'
      - "already has more than .max_user_connections|has exceeded the .max_(?:user_connections|connections_per_hour)"
    nextStep: Find who holds the connections with SHOW PROCESSLIST. Shrink its pool, or raise max_connections.
  - reason: DependencyReadOnly
    technology: MySQL
    patterns: ['server is running with the --(?:super-)?read-only', 'Running in read-only mode']
    nextStep: Check that clients connect to the primary, and that read_only and super_read_only are off.
  - reason: DependencyOutOfMemory
    technology: MySQL
    patterns: ['Out of sort memory', 'Out of memory; (?:restart server|check if mysqld)']
  - reason: DependencyTimeout
    technology: MySQL
    patterns:
      - 'Lock wait timeout exceeded|MySQLTimeoutException'
      - 'maximum statement execution time exceeded|max_statement_time exceeded'
    nextStep: Look for a transaction that holds a lock, or a slow query, with SHOW PROCESSLIST.

  # Redis and Valkey. redis-py removes the error code from the server's text.
  - reason: AuthenticationFailed
    technology: Redis
    patterns:
      - 'WRONGPASS |NOAUTH |invalid username-password pair|ERR invalid password'
      - 'AuthenticationError: (?:Authentication required|invalid password)|HELLO must be called with the client already authenticated'
      - 'called without any password configured|Client sent AUTH, but no password is set'
  - reason: PermissionDenied
    technology: Redis
    patterns: ['NOPERM |NoPermissionError', 'has no permissions to (?:run|access)']
    nextStep: Allow the command and its keys in the user's ACL.
  - reason: ConnectionLimitReached
    technology: Redis
    patterns: ['max number of clients reached']
    nextStep: Find who holds the connections with CLIENT LIST. Shrink its pool, or raise maxclients.
  - reason: DependencyReadOnly
    technology: Redis
    patterns: ['t write against a read only (?:replica|slave)', 'NOREPLICAS |Not enough good (?:replicas|slaves) to write']
    nextStep: Check with INFO replication that clients connect to the primary.
  - reason: DependencyReadOnly
    technology: Redis
    patterns: ['MISCONF |is configured to save RDB snapshots, but']
    nextStep: Redis refuses writes because it cannot save. Check the free space and permissions of its volume.
  - reason: DependencyOutOfMemory
    technology: Redis
    patterns: ['command not allowed when used memory']
    nextStep: Raise maxmemory, delete keys, or set a maxmemory-policy that evicts.
  - reason: DependencyTimeout
    technology: Redis
    patterns:
      - 'Redis(?:Command|Response)?TimeoutException|redis\.exceptions\.TimeoutError: Timeout (?:reading|writing)'
      - 'Redis(?:Client)?::(?:Read)?TimeoutError|is busy running a script'

  # MongoDB
  - reason: AuthenticationFailed
    technology: MongoDB
    patterns:
      - '(?:OperationFailure|Mongo(?:Server)?Error): (?:bad auth ?: )?[Aa]uthentication failed'
      - 'MongoSecurityException|MongoAuthenticationException|Mongo::Auth::Unauthorized|\(AuthenticationFailed\)'
      - '[Cc]ommand [A-Za-z]+ requires authentication'
  - reason: PermissionDenied
    technology: MongoDB
    patterns: ['not authorized on [^ ]+ to execute command', 'user is not allowed to do action']
  - reason: ConnectionLimitReached
    technology: MongoDB
    patterns: ['onnection refused because (?:there are )?too many open connections']
  - reason: DependencyReadOnly
    technology: MongoDB
    patterns: ['NotWritablePrimary|NotPrimary(?:Error|Exception)|NotMasterError', 'Mongo(?:Server)?Error: not (?:primary|master)']
    nextStep: Check with rs.status() that the replica set has a primary, and that clients name the set.
  - reason: DependencyOutOfMemory
    technology: MongoDB
    patterns: ['QueryExceededMemoryLimit|Sort exceeded memory limit']
  - reason: DependencyTimeout
    technology: MongoDB
    patterns: ['MaxTimeMSExpired|operation exceeded time limit', 'MongoExecutionTimeoutException|MongoSocketReadTimeoutException|errors\.NetworkTimeout']

  # Kafka
  - reason: AuthenticationFailed
    technology: Kafka
    patterns:
      - 'SaslAuthentication(?:Exception|Failed)|SASL_AUTHENTICATION_FAILED|SASL [A-Z0-9-]+ authentication failed'
      - 'SASL Authentication failed|SASL authentication error|Authentication failed during authentication due to'
  - reason: PermissionDenied
    technology: Kafka
    patterns:
      - '(?:Topic|Group|Cluster) ?[Aa]uthorization ?(?:Exception|[Ff]ailed)|(?:TOPIC|GROUP|CLUSTER)_AUTHORIZATION_FAILED'
      - '[Nn]ot authorized to access (?:this )?(?:topic|group)'
    nextStep: Add an ACL for the client's principal.
  - reason: RateLimited
    technology: Kafka
    patterns: ['ThrottlingQuotaExceeded|THROTTLING_QUOTA_EXCEEDED']
  - reason: DependencyReadOnly
    technology: Kafka
    patterns: ['NotEnoughReplicas|NOT_ENOUGH_REPLICAS|Not enough in-sync replicas|fewer in-sync replicas than required']
    nextStep: Restore brokers until the partition has min.insync.replicas in-sync replicas.
  - reason: DependencyTimeout
    technology: Kafka
    patterns: ['KafkaTimeoutError|kafka\.common\.errors\.TimeoutException|Local: Message timed out']

  # RabbitMQ
  - reason: AuthenticationFailed
    technology: RabbitMQ
    patterns:
      - 'Login was refused using authentication mechanism|PLAIN login refused|username or password not allowed'
      - 'ProbableAuthenticationError|Bunny::AuthenticationFailureError'
  - reason: ConnectionLimitReached
    technology: RabbitMQ
    patterns: ['connection limit \([0-9]+\) is reached', 'user connection limit is reached|reached the negotiated channel_max']
  - reason: PermissionDenied
    technology: RabbitMQ
    patterns: ['access to (?:queue|exchange|topic|vhost) [^\n]{1,200} refused for user', 'no access to this vhost|ProbableAccessDeniedError']
    nextStep: Grant the access with rabbitmqctl set_permissions.
  - reason: DependencyOutOfMemory
    technology: RabbitMQ
    patterns: ['memory resource limit alarm set']
    clearedBy: memory resource limit alarm cleared
    nextStep: &drain RabbitMQ blocks publishers. Drain its queues, or raise vm_memory_high_watermark.
  - reason: DependencyOutOfMemory
    technology: RabbitMQ
    patterns: ['[Bb]locked[^\n]{0,80}low on memory']
    nextStep: *drain
  - reason: DependencyReadOnly
    technology: RabbitMQ
    patterns: ['disk resource limit alarm set']
    clearedBy: disk resource limit alarm cleared
    nextStep: RabbitMQ blocks publishers. Free disk space, or lower disk_free_limit.
  - reason: DependencyTimeout
    technology: RabbitMQ
    patterns: ['ConnectionBlockedTimeout|Blocked connection timeout expired']
    nextStep: RabbitMQ blocks publishers. Check its memory and disk alarms with rabbitmq-diagnostics alarms.

  # Elasticsearch, Memcached and the Kubernetes API
  - reason: DependencyReadOnly
    technology: Elasticsearch
    patterns: ['read-only-allow-delete block|FORBIDDEN/[0-9]+/index (?:read-only|write)']
  - reason: DependencyOutOfMemory
    technology: Elasticsearch
    patterns: ['circuit_breaking_exception|Data too large, data for']
  - reason: DependencyOutOfMemory
    technology: Memcached
    patterns: ['out of memory storing object']
  - reason: PermissionDenied
    technology: Kubernetes API
    patterns: ['forbidden: User [\\"]*system:serviceaccount:']
    nextStep: Bind a Role with that verb and resource to the pod's ServiceAccount.

  # TLS, as the client that verifies the certificate reports it
  - reason: CertificateInvalid
    patterns:
      - 'x509: (?:certificate (?:has expired|signed by unknown|is valid for|is not valid|relies on)|cannot validate certificate)'
      - 'certificate verify failed|CERTIFICATE_VERIFY_FAILED|SSL certificate problem'
      - 'PKIX path (?:building|validation) failed|CertificateExpiredException|No subject alternative (?:DNS )?name'
      - 'CERT_HAS_EXPIRED|ERR_TLS_CERT_ALTNAME_INVALID|unable to verify the first certificate|unable to get local issuer certificate'
      - 'Error: certificate has expired|Error: self.signed certificate|The remote certificate is invalid|invalid peer certificate'
      - 'upstream SSL certificate (?:verify error|does not match)|server certificate for "[^"]+"[^\n]{0,40} does not match host name'

  # DNS: the resolver does not respond, or it responds that the name does not exist
  - reason: DNSFailure
    patterns:
      - 'Temporary failure in name resolution|EAI_AGAIN|\[Errno -3\] Try again'
      - 'lookup [^ ]+(?: on [^ ]+)?: (?:(?:read|write|dial) (?:udp|tcp) |i/o timeout|server misbehaving)'
      - 'could not be resolved \((?:110|2|5): |(?:Timeout while contacting|Could not contact) DNS servers'
      - 'DnsNameResolverTimeoutException|Resolving timed out after'
  - reason: HostNotFound
    patterns:
      - 'no such host|No such host is known|Name or service not known|Name does not resolve|No address associated with hostname'
      - 'UnknownHostException|ENOTFOUND|Could not resolve host|could not translate host name|Unknown (?:MySQL )?server host'
      - 'host not found in upstream|could not be resolved \(3: |could not resolve address|bad address ''[a-z]'
      - 'DNS resolution failed for|name resolver error: produced zero addresses|Unable to resolve host'

  # The process's own port and files
  - reason: PortConflict
    patterns: ['[Aa]ddress already in use|[Aa]ddress in use|EADDRINUSE', 'Port [0-9]+ (?:was|is) (?:already )?in use|Connection in use: \(']
  - reason: VolumeFull
    patterns: ['[Nn]o space left on device|ENOSPC: no space|[Dd]isk quota exceeded|database or disk is full']
  - reason: VolumePermissionDenied
    patterns:
      - '[Rr]ead-only file system|EACCES: permission denied, |Errno::EACCES|java\.nio\.file\.AccessDeniedException'
      - '\[Errno 13\] Permission denied: |Permission denied \(os error 13\)|Access to the path [^ ]+ is denied'
      - '(?:open|mkdir|stat|chmod|chown|remove) [^ ]+: permission denied|(?:chmod|chown) [^ ]+: operation not permitted'
      - '(?:file|dir|directory|touch:|mkdir:|create|open|opening) [^\n]*: Permission denied|ch(?:own|mod): [^\n]*: Operation not permitted'
      - '(?:open|mkdir)\(\) "[^"]+" failed \(13: |FileNotFoundException: [^ ]+ \(Permission denied'
      - 'data directory "[^"]+" has (?:wrong ownership|invalid permissions)'

  # HTTP and gRPC statuses as a client reports them. A status in an access log does not match.
  - reason: AuthenticationFailed
    patterns:
      - '401 Client Error|HTTP Error 401|lient error .401 |failed with status code 401|indicate success: 401'
      - 'nexpected status(?: code)?:? 401|responded with status 401|HTTP response code: 401|"HTTP/1\.1 401 '
      - '(?:HttpClientErrorException|WebClientResponseException|FeignException)\$Unauthorized|Faraday::UnauthorizedError'
      - 'code = Unauthenticated|StatusCode\.UNAUTHENTICATED|StatusCode="Unauthenticated|(?:Exception:|16) UNAUTHENTICATED'
      - 'InvalidAccessKeyId|SignatureDoesNotMatch|InvalidClientTokenId'
  - reason: PermissionDenied
    patterns:
      - '403 Client Error|HTTP Error 403|lient error .403 |failed with status code 403|indicate success: 403'
      - 'nexpected status(?: code)?:? 403|responded with status 403|HTTP response code: 403|"HTTP/1\.1 403 '
      - '(?:HttpClientErrorException|WebClientResponseException|FeignException)\$Forbidden|Faraday::ForbiddenError'
      - 'code = PermissionDenied|StatusCode\.PERMISSION_DENIED|StatusCode="PermissionDenied|(?:Exception:|7) PERMISSION_DENIED'
      - 'RBAC: access denied|is not authorized to perform: |\(AccessDenied\) when calling'
  - reason: RateLimited
    patterns:
      - '429 Client Error|HTTP Error 429|lient error .429 |failed with status code 429|indicate success: 429'
      - 'nexpected status(?: code)?:? 429|responded with status 429|HTTP response code: 429|"HTTP/1\.1 429 |too many 429 error responses'
      - '(?:HttpClientErrorException|WebClientResponseException|FeignException)\$TooManyRequests|Faraday::TooManyRequestsError'
      - 'ResourceExhausted desc = [^\n]{0,60}(?:[Rr]ate|[Qq]uota|[Tt]oo many)|RESOURCE_EXHAUSTED: [^\n]{0,60}(?:[Rr]ate|[Qq]uota|[Tt]oo many)'
      - 'ThrottlingException|ProvisionedThroughputExceeded|RateLimitError'
  - reason: ConnectionLimitReached
    patterns: ['reset reason: overflow']
  - reason: ConnectionLimitReached
    technology: nginx
    patterns: ['worker_connections are not enough']
    nextStep: Raise worker_connections, or add replicas.

  # Connections, and responses that do not arrive
  - reason: ConnectionTimedOut
    patterns:
      - 'timed out\) while connecting to upstream|dial tcp [^ ]+: (?:i/o timeout|connect: connection timed out)'
      - 'connect ETIMEDOUT|[Cc]onnect timed out|ConnectTimeout(?:Error|Exception|:)|Timeout connecting to server|Net::OpenTimeout'
      - 'connection timeout expired|failed: timeout expired|reset reason: connection timeout|Layer4 timeout'
      - '[Nn]o route to host|EHOSTUNREACH'
  - reason: DependencyTimeout
    patterns:
      - 'timed out\) while reading (?:response header from )?upstream|upstream request timeout|timeout awaiting response headers'
      - 'Read timed out|ReadTimeout(?:Error|Exception|:)|Net::ReadTimeout|HeadersTimeoutError|timeout of [0-9]+ms exceeded'
      - 'Client\.Timeout exceeded|context deadline exceeded|read tcp [^ ]+: i/o timeout|HttpClient\.Timeout of|Layer7 timeout'
      - 'code = DeadlineExceeded|StatusCode\.DEADLINE_EXCEEDED|StatusCode="DeadlineExceeded|(?:Exception:|4) DEADLINE_EXCEEDED'
  - reason: ConnectionTimedOut
    patterns: ['Connection timed out']
  - reason: ConnectionRefused
    technology: MySQL
    patterns: ['Communications link failure|t connect to (?:MySQL )?server on|Unable to connect to any of the specified MySQL hosts']
  - reason: ConnectionRefused
    technology: Redis
    patterns: ['not possible to connect to the redis server|Unable to connect to Redis']
  - reason: ConnectionRefused
    technology: Kafka
    patterns: ['NoBrokersAvailable|could not be established\. (?:Broker|Node) may not be available|run out of available brokers']
  - reason: ConnectionRefused
    technology: RabbitMQ
    patterns: ['AMQPConnectionError|AmqpConnectException|BrokerUnreachableException']
  - reason: ConnectionRefused
    patterns: ['[Cc]onnection refused|ECONNREFUSED|Connect call failed|delayed connect error: 111|Connection to [^ ]+ refused']
