path "secret/data/*" { capabilities = ["read"] }
path "secret/metadata/*" { capabilities = ["list"] }
path "unversioned/*" { capabilities = ["read"] }
