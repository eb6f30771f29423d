# The options that Salt 3006 to 3008 read on a master. The interop scenario `config.every_option_of_salt_is_catalogued`
# derives them from Salt's source, and fails if one is missing here.
#
# An option that a section of tmaster.config declares is honoured, wherever it stands here. For the others, the heading
# says what a value other than the default leads to: see `Effect` in catalogue.py.
# A map gives Salt's defaults. Text lists names that have none, or whose default is in paths.py.

elsewhere:
  # Read by the loader.
  - {conf_file: /etc/salt/master, default_include: master.d/*.conf}
  - >
    include config_dir root_dir token_dir syndic_dir log_dir environment append_domain minion_id_caching
    minion_id_lowercase minion_id_remove_domain __role
  # Read by the stock tools, which go on doing so.
  - {timeout: 5, publish_timeout: 30, gather_job_timeout: 10, show_timeout: true, show_jid: false, cli_summary: false,
     salt_cp_chunk_size: 98304, state_verbose: true, state_output: full, state_output_diff: false,
     state_output_profile: true, outputter_dirs: [], event_match_type: startswith, sock_pool_size: 1, test: false,
     detect_remote_minions: false, remote_minions_port: 22, range_server: "range:80", queue_dirs: [],
     pillar_mask_output: true}
  - >
    key_logfile sqlite_queue_dir color color_theme strip_colors output output_indent state_compress_ids
    state_output_pct state_tabular batch_safe_limit batch_safe_size gen_keys_dir return token_file presence
  - >
    saltpip_allow_find_links saltpip_disable_pip_version_check saltpip_no_deps saltpip_no_index saltpip_use_pythonpath
    spm_cache_dir update_cachedir
  # salt-api.
  - {netapi_allow_raw_shell: false, netapi_enable_clients: []}
  - rest_cherrypy rest_tornado rest_wsgi rest_timeout api_logfile api_pidfile
  # salt-syndic.
  - {syndic_master: masterofmasters, syndic_failover: random, syndic_forward_all_events: false, syndic_wait: 5,
     syndic_log_file: /var/log/salt/syndic, syndic_pidfile: /var/run/salt-syndic.pid,
     syndic_event_forward_timeout: 0.5, syndic_jid_forward_cache_hwm: 100}
  - syndic_master_port syndic_finger syndic_retries syndic_user syndic_max_event_process_time
  - syndic_mode syndic_sock_dir
  # salt-ssh.
  - {ssh_list_nodegroups: {}, ssh_use_home_key: false, ssh_passwd: "", ssh_priv_passwd: "", ssh_port: "22",
     ssh_sudo: false, ssh_sudo_user: "", ssh_timeout: 60, ssh_user: root, ssh_scan_ports: "22", ssh_scan_timeout: 0.01,
     ssh_identities_only: false, ssh_config_file: /root/.ssh/config, ssh_keepalive: true, ssh_keepalive_interval: 60,
     ssh_keepalive_count_max: 3, regen_thin: false, thin_extra_mods: "", min_extra_mods: "",
     thin_exclude_saltexts: false, thin_saltext_allowlist: null, thin_saltext_blocklist: []}
  - ssh_log_file ssh_minion_opts ssh_run_pre_flight ssh_merge_pillar roster roster_file rosters roster_defaults
  # Runners that stock code runs, and the modules that they load.
  - {winrepo_dir: /srv/salt/win/repo, winrepo_dir_ng: /srv/salt/win/repo-ng, winrepo_cachefile: winrepo.p,
     winrepo_remotes: ["https://github.com/saltstack/salt-winrepo.git"], winrepo_branch: master, winrepo_fallback: "",
     winrepo_remotes_ng: ["https://github.com/saltstack/salt-winrepo-ng.git"], winrepo_ssl_verify: true,
     winrepo_user: "", winrepo_password: "", winrepo_insecure_auth: false, winrepo_privkey: "", winrepo_pubkey: "",
     winrepo_passphrase: "", winrepo_proxy: "", winrepo_depth: 1,
     winrepo_refspecs: &refspecs ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"],
     master_roots: {base: [/srv/salt-master]}, file_client: local, local: true, lock_saltenv: false,
     state_max_parallel: 0, master_tops_first: false, optimization_order: [0, 1, 2], cython_enable: false,
     enable_gpu_grains: false, extmod_whitelist: {}, extmod_blacklist: {}, clean_dynamic_modules: true, features: {},
     http_connect_timeout: 20.0, http_request_timeout: 3600.0, http_max_body: 107374182400, use_os_truststore: false,
     pass_variable_prefix: "", pass_strict_fetch: false, pass_gnupghome: "", pass_dir: "",
     fips_mode: false, archive_jobs: false}
  - >
    winrepo_provider winrepo_source_dir master master_port master_type grains grains_cache grains_dirs
    enable_fqdns_grains enable_lspci providers proxy_host proxy_port proxy_username proxy_password no_proxy
    states_dirs pillarenv_from_saltenv pillar_raise_on_missing pass_to_ext_pillars minion_sign_messages
    signing_algorithm encryption_algorithm acceptance_wait_time auth_timeout auth_tries request_channel_timeout
    request_channel_tries
  - >
    autoload_dynamic_modules backup_mode ca_bundle ca_bundle_url disabled_requisites enable_zip_modules
    fileserver_ftp_timeout global_state_conditions inspector.db inspector.pid lazy_loader_strict_matching
    obfuscate_templates snapper_states snapper_states_config state_queue virtual_timer whitelist_state_modules
    winrepo_cache_expire_max winrepo_cache_expire_min winrepo_installer_cache_expire
  # File servers that run in the Salt helper.
  - {hgfs_remotes: [], svnfs_remotes: [],
     azurefs_update_interval: 60, s3fs_update_interval: 60, hgfs_update_interval: 60, hgfs_mountpoint: "",
     hgfs_root: "", hgfs_base: default, hgfs_branch_method: branches, hgfs_saltenv_whitelist: [],
     hgfs_saltenv_blacklist: [], svnfs_update_interval: 60, svnfs_mountpoint: "", svnfs_root: "", svnfs_trunk: trunk,
     svnfs_branches: branches, svnfs_tags: tags, svnfs_saltenv_whitelist: [], svnfs_saltenv_blacklist: []}
  # Kinds of module that only Salt loads.
  - >
    beacons_dirs executor_dirs metaproxy_dirs netapi_dirs pkgdb_dirs pkgfiles_dirs proxy_dirs resources_dirs
    roster_dirs sdb_dirs serializers_dirs thorium_dirs wrapper_dirs disable_beacons disable_clouds disable_executors
    disable_metaproxys disable_netapis disable_outputs disable_pkgdbs disable_pkgfiles disable_proxys disable_queues
    disable_rawmodules disable_resources disable_rosters disable_serializers disable_states disable_thoriums
    disable_wrappers
  # A minion's options, which salt-master passes over too.
  - >
    acceptance_wait_time_max add_proxymodule_to_opts alert_master always_verify_signature append_minionid_config_dirs
    auth_retries auth_safemode auth_trb autosign_grains beacons beacons_before_connect beacons_leader bootstrap_delay
    cache_jobs cmd_blacklist_glob cmd_whitelist_glob enable_legacy_startup_events executor_opts grains_refresh_every
    grains_refresh_pre_exec master_alive_interval master_failback master_failback_interval master_finger
    master_shuffle master_tries master_uri_format metaproxy mine_enabled mine_functions mine_interval mine_return_job
    minion_jid_queue_hwm minion_memory_headroom minion_memory_max minion_pillar_cache minion_restart_command
    module_executors modules_max_memory multifunc_ordered ping_interval process_count_max proxy proxy_always_alive
    proxy_deep_merge_pillar_in_opts proxy_keep_alive proxy_keep_alive_interval proxy_merge_grains_in_module
    proxy_merge_pillar_in_opts proxy_merge_pillar_in_opts_strategy proxy_mines_pillar pub_ret random_master
    random_reauth_delay random_startup_delay recon_default recon_max recon_randomize rejected_retry
    resolve_dns_fallback resource_pillar_key retry_dns retry_dns_count return_retry_timer return_retry_timer_max
    return_retry_tries scheduler_before_connect sls_list source_address source_interface_name source_ip
    source_publish_port source_ret_port start_event_grains startup_states sudo_user tcp_authentication_retries
    tcp_pub_port tcp_pull_port tcp_reconnect_backoff top_file update_restart_services update_url use_master_when_local
    verify_master_pubkey_sign

needless:
  # Salt's processes, locks and caches, which tmaster does not have.
  - {worker_threads: 5, worker_pools_enabled: true, worker_pools: {}, master_async_mworker: false,
     master_mworker_max_inflight: 0, maintenance_interval: 3600, fileserver_interval: 3600, publish_drain_timeout: 60.0,
     tcp_master_publish_pull: 4514, tcp_master_workers: 4515, req_server_niceness: null, pub_server_niceness: null,
     fileserver_update_niceness: null, mworker_niceness: null, mworker_queue_niceness: null, maintenance_niceness: null,
     event_return_niceness: null, event_publisher_niceness: null, reactor_niceness: null, reactor_refresh_interval: 60,
     reactor_worker_threads: 10, con_cache: false, cache_sreqs: true, zmq_monitor: false, memcache_expire_seconds: 0,
     memcache_max_items: 1024, memcache_full_cleanup: false, memcache_debug: false, roots_update_interval: 60,
     gitfs_global_lock: true, git_pillar_global_lock: true, gitfs_depth: 1, git_pillar_depth: 1,
     fileserver_verify_config: true, git_pillar_verify_config: true, gpg_cache: false, gpg_cache_ttl: 86400,
     gpg_cache_backend: disk, pillar_cache_ttl: 3600, pillar_cache_backend: disk,
     disable_aes_with_tls: false}
  - fileserver_list_cache_time gitfs_provider git_pillar_provider
  - >
    auth.pam.python batch_manager_loop_interval multiprocessing run_schedule_jobs_in_background
    grains_cache_expiration refresh_grains_cache resource_index_primary_capacity resource_index_primary_slot_size
    resource_registry_compact_load_factor resource_registry_compact_min_interval
    resource_registry_compact_tombstone_ratio
  # Salt itself no longer acts on these.
  - {serial: msgpack, search: "", pillar_version: 2, cluster_mode: false, dummy_pub: false}
  - fileserver_limit_traversal log_fmt log_datefmt_console
  # Settings of a feature that is reported by the option that turns it on.
  - {thoriumenv: null, thorium_top: top.sls, thorium_interval: 0.5, thorium_roots: {base: [/srv/thorium]},
     minionfs_update_interval: 60, django_auth_path: "", django_auth_settings: "", cluster_peers: [],
     cluster_pki_dir: null, cluster_pool_port: 4520, cluster_key_pass: null, cluster_pub_fingerprint: null,
     cluster_secret: null, cluster_isolated_filesystem: false, cluster_max_log_size: null, cluster_max_voters: null,
     cluster_voter_health_check_interval: 1.0, cluster_voter_timeout: 10.0, cluster_min_voters: 3,
     cluster_demote_cooldown: 60.0, cluster_auto_replace_voters: false, cluster_encryption_algorithm: OAEP-SHA1,
     eauth_tokens.cluster_id: null}
  - cluster_port cluster_election_max cluster_election_min cluster_join_timeout

warns:
  # Process and logs.
  - {user: root, verify_env: true, max_open_files: 100000, loop_interval: 60, hash_type: sha256, log_level: warning,
     log_level_logfile: null, log_datefmt: "%H:%M:%S", log_datefmt_logfile: "%Y-%m-%d %H:%M:%S",
     log_fmt_console: "[%(levelname)-8s] %(message)s", log_granular_levels: {}, log_rotate_max_bytes: 0,
     log_fmt_logfile: "%(asctime)s,%(msecs)03d [%(name)-17s:%(lineno)-4d][%(levelname)-8s][%(process)d] %(message)s",
     log_rotate_backup_count: 0, log_fmt_jid: "[JID: %(jid)s]", log_fmt_minion_id: "[%(minion_id)s]"}
  - id id_function pki_dir cachedir sock_dir pidfile log_file tracing metrics
  # Network.
  - {publish_port: 4505, ret_port: 4506, ipv6: null, transport: zeromq, zmq_backlog: 1000, pub_hwm: 1000,
     zmq_filtering: false, tcp_keepalive: true, tcp_keepalive_idle: 300, tcp_keepalive_cnt: -1,
     tcp_keepalive_intvl: -1, pub_server_write_queue_size: 10000, discovery: false}
  - transport_opts zmq_heartbeat_ivl zmq_heartbeat_timeout
  # Keys.
  - {auto_accept: false, open_mode: false, keysize: 2048, key_pass: null, signing_key_pass: null, key_cache: "",
     permissive_pki_access: false, preserve_minion_cache: false, ping_on_rotate: false, master_sign_pubkey: false,
     master_sign_key_name: master_sign, master_pubkey_signature: null, master_use_pubkey_signature: false,
     sign_pub_messages: true, publish_signing_algorithm: PKCS1v15-SHA1, rotate_aes_key: true, publish_session: 86400,
     request_server_aes_session: 0}
  - autosign_file autosign_grains_dir autosign_timeout
  # Events.
  - {ipc_mode: ipc, ipc_write_buffer: 0, tcp_master_pub_port: 4512, tcp_master_pull_port: 4513,
     max_event_size: 1048576, auth_events: true, auth_events_pend_autosign_grains: false,
     minion_data_cache_events: true, master_stats: false, master_stats_event_iter: 60, event_return: "",
     event_return_queue: 0, event_return_whitelist: [], event_return_blacklist: []}
  - presence_events fileserver_events event_return_queue_max_seconds auth_events_autosign_grains
  # Jobs and minions.
  - {job_cache: true, master_job_cache: local_cache, ext_job_cache: "", keep_jobs: 24, keep_jobs_seconds: 86400,
     unique_jid: false, job_cache_store_endtime: false, runner_returns: true, cache: localfs,
     minion_data_cache: true, enforce_mine_cache: false, pillar.cache_driver: null, nodegroups: {},
     order_masters: false, enable_ssh_minions: false}
  - master_id
  # Rights that are granted: without them a request is refused.
  - {publisher_acl: {}, external_auth: {}, peer: {}, permissive_acl: false, token_expire_user_override: false,
     keep_acl_in_token: false, eauth_tokens: localfs, eauth_tokens.cache_driver: null, client_acl_verify: true}
  - peer_run
  # Files.
  - {file_roots: {base: [/srv/salt, /srv/spm/salt]}, fileserver_backend: [roots], file_buffer_size: 1048576,
     file_recv: false, minionfs_env: base, minionfs_mountpoint: ""}
  # Git.
  - {gitfs_remotes: [], gitfs_mountpoint: "", gitfs_root: "", gitfs_base: master, gitfs_fallback: "", gitfs_user: "",
     gitfs_password: "", gitfs_insecure_auth: false, gitfs_privkey: "", gitfs_pubkey: "", gitfs_passphrase: "",
     gitfs_ssl_verify: true, gitfs_saltenv: [], gitfs_ref_types: [branch, tag, sha], gitfs_refspecs: *refspecs,
     gitfs_disable_saltenv_mapping: false, gitfs_update_interval: 60, gitfs_proxy: "", git_pillar_base: master,
     git_pillar_branch: master, git_pillar_env: "", git_pillar_fallback: "", git_pillar_root: "",
     git_pillar_ssl_verify: true, git_pillar_user: "", git_pillar_password: "", git_pillar_insecure_auth: false,
     git_pillar_privkey: "", git_pillar_pubkey: "", git_pillar_passphrase: "", git_pillar_refspecs: *refspecs,
     git_pillar_includes: true, git_pillar_update_interval: 60, git_pillar_proxy: "",
     git_pillar_ref_types: [branch, tag, sha], git_pillar_disable_saltenv_mapping: false}
  - gitfs_env_whitelist gitfs_env_blacklist git_pillar_saltenv
  # Pillar, rendering and states.
  - {pillar_roots: {base: [/srv/pillar, /srv/spm/pillar]}, ext_pillar: [], on_demand_ext_pillar: [libvirt, virtkey],
     saltenv: null, pillarenv: null, pillar_opts: false, pillar_safe_render_error: true, pillar_merge_lists: false,
     pillar_source_merging_strategy: smart, pillar_includes_override_sls: false,
     decrypt_pillar: [], decrypt_pillar_delimiter: ":", decrypt_pillar_default: gpg,
     decrypt_pillar_renderers: [gpg], renderer: jinja|yaml, jinja_env: {},
     jinja_sls_env: {}, jinja_trim_blocks: false, jinja_lstrip_blocks: false, state_top: top.sls,
     state_top_saltenv: null, default_top: base, top_file_merging_strategy: merge, env_order: [], master_tops: {},
     failhard: false, state_auto_order: true, state_events: false, state_aggregate: false, pillar_cache: false}
  - ext_pillar_first exclude_ext_pillar gpg_keydir allow_undefined yaml_utf8 pillar use_yamlloader_old cmd_safe
  - gpg_decrypt_must_succeed grain_opts grains_blacklist grains_deep_merge skip_grains
  # Custom modules and automation.
  - {module_dirs: [], runner_dirs: [], utils_dirs: [], reactor: [], reactor_worker_hwm: 10000, engines: [], schedule: {}}
  - extension_modules ext_processes
  - >
    log_handlers_dirs fluent_handler log4mongo_handler logstash_udp_handler logstash_zmq_handler sentry_handler
    cache_dirs fileserver_dirs matchers_dirs tokens_dirs disable_caches disable_engines disable_grains
    disable_log_handlers disable_matchers disable_returners disable_sdbs disable_tokens disable_tops disable_utils

refuses:
  - {interface: 0.0.0.0, ssl: null, auth_mode: 1,
     minimum_auth_version: 3, request_server_ttl: 0, max_minions: 0,
     require_minion_sign_messages: false, drop_messages_signature_fail: false, allow_minion_key_revoke: true,
     publisher_acl_blacklist: {}, sudo_acl: false, eauth_acl_module: "", token_expire: 43200,
     renderer_whitelist: [], renderer_blacklist: [], file_ignore_regex: [], file_ignore_glob: [],
     fileserver_followsymlinks: true, fileserver_ignoresymlinks: false, file_recv_max_size: 100,
     gitfs_saltenv_whitelist: [], gitfs_saltenv_blacklist: [], minionfs_whitelist: [], minionfs_blacklist: []}
  - autoreject_file mine_get disable_modules whitelist_modules
  - disable_auths disable_fileservers disable_pillars disable_renders disable_runners disable_wheels
  # With these two, the keys that count are not the ones in pki_dir.
  - {keys.cache_driver: localfs_key, cluster_id: null}
