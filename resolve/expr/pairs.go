package expr

// A Pair is two halves that work only if they were issued together. Any one of its fields is a half.
type Pair struct{ Public, Secret []string }

// Pairs are those that Vault's engines give.
var Pairs = []Pair{
	{[]string{"certificate", "signed_key"}, []string{"private_key"}},
	{[]string{"username"}, []string{"password"}},
	{[]string{"access_key"}, []string{"secret_key"}},
	{[]string{"client_id"}, []string{"client_secret"}},
}

// Gave reports whether the content of a field has been asked for, by itself or with the whole.
func (d *Document) Gave(field string) bool {
	return d.given || d.decoded != nil && d.decoded.byName[field] != nil && d.decoded.byName[field].given
}
