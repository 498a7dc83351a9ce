// Package aws reads AWS Secrets Manager and AWS Systems Manager Parameter Store, which share one identity.
package aws

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/transport"
)

var rolePattern = regexp.MustCompile(`^arn:[a-z-]+:iam::[0-9]{12}:role/[\w+=,.@/-]{1,600}$`)

// AccountOf returns the account of a role, or nothing if that is no ARN.
func AccountOf(role string) string {
	parsed, _ := arn.Parse(role)
	return parsed.AccountID
}

// An identity holds a source's credentials, and those of the roles assumed with them or with workloads' tokens.
// Clients are built from the settings alone, so the environment reaches nothing but the default chain.
type identity struct {
	settings *v1alpha1.AWSStore
	http     *http.Client
	sts      *sts.Client
	static   aws.Credentials
	sessions *sessions.Cache[aws.Credentials]
}

func newIdentity(ctx context.Context, settings *v1alpha1.AWSStore, secrets providers.Credentials) (*identity, error) {
	trust, err := transport.TrustAlso(settings.CABundle)
	if err != nil {
		return nil, err
	}
	id := &identity{settings: settings, http: transport.NewClient(trust)}
	id.sts = sts.New(sts.Options{
		Region: settings.Region, BaseEndpoint: optional(string(settings.STSEndpoint)), HTTPClient: id.http, Retryer: aws.NopRetryer{},
	})
	id.sessions = sessions.New(sessions.Cloud[aws.Credentials]{NoIdentity: settings.Auth.None, CheckRole: checkRoleARN, Login: id.login})
	if ref := settings.Auth.SecretRef; ref != nil {
		var errs [3]error
		id.static.AccessKeyID, errs[0] = secrets.Require(ctx, ref.Name, "AWS_ACCESS_KEY_ID")
		id.static.SecretAccessKey, errs[1] = secrets.Require(ctx, ref.Name, "AWS_SECRET_ACCESS_KEY")
		id.static.SessionToken, errs[2] = secrets.Optional(ctx, ref.Name, "AWS_SESSION_TOKEN")
		err = cmp.Or(errs[:]...)
	}
	return id, err
}

func (id *identity) Close() { id.http.CloseIdleConnections() }

// as calls AWS as whom the request names.
func (id *identity) as(ctx context.Context, request providers.Request, call func(aws.CredentialsProvider) error) error {
	return id.use(ctx, sessions.OrRole(request, id.settings.Auth.Role), call)
}

func (id *identity) use(ctx context.Context, as providers.Request, call func(aws.CredentialsProvider) error) error {
	return id.sessions.Use(ctx, as, func(held aws.Credentials) (dead bool, err error) {
		err = call(credentials.StaticCredentialsProvider{Value: held})
		return held.CanExpire && strings.HasPrefix(errorCode(err), "ExpiredToken"), err
	})
}

// check reads the probe as keyferry. Where keyferry has no identity the call is unsigned, and AWS's complaint of that proves the address.
func (id *identity) check(ctx context.Context, peer transport.Peer, probe func(aws.CredentialsProvider) error) (err error) {
	if !id.settings.Auth.None {
		err = id.as(ctx, providers.Request{}, probe)
	} else if err = probe(nil); strings.HasPrefix(errorCode(err), "MissingAuthenticationToken") {
		return nil
	}
	if isDenial(err) || errorCode(err) == "ResourceNotFoundException" {
		return nil
	}
	return classify(peer, err)
}

func (id *identity) login(ctx context.Context, as providers.Request) (issued aws.Credentials, expiry time.Time, err error) {
	switch {
	case as.Token != "":
		issued, err = id.assumeAsWorkload(ctx, as)
	case as.Role != "":
		issued, err = id.assume(ctx, as.Role)
	case id.static.HasKeys():
		issued = id.static
	default:
		issued, err = id.defaultChain(ctx)
	}
	return issued, issued.Expires, err
}

func checkRoleARN(role string) error {
	if !rolePattern.MatchString(role) {
		return providers.Errorf(providers.Invalid, "the role %.200q is not an ARN: write it like arn:aws:iam::123456789012:role/NAME", role)
	}
	return nil
}

func (id *identity) assume(ctx context.Context, role string) (aws.Credentials, error) {
	input := &sts.AssumeRoleInput{RoleArn: &role, RoleSessionName: new("keyferry"), ExternalId: optional(id.settings.Auth.ExternalID)}
	var output *sts.AssumeRoleOutput
	err := id.use(ctx, providers.Request{}, func(own aws.CredentialsProvider) (err error) {
		output, err = id.sts.AssumeRole(ctx, input, func(o *sts.Options) { o.Credentials = own })
		return err
	})
	switch {
	case isDenial(err):
		return aws.Credentials{}, providers.Errorf(providers.Denied,
			"AWS does not let keyferry assume the role %q: check that it exists, and that both its trust policy and keyferry's own policy "+
				"allow keyferry's identity sts:AssumeRole and, under EKS Pod Identity, sts:TagSession", role)
	case err != nil:
		return aws.Credentials{}, classify(stsPeer, err)
	}
	return fromSTS(output.Credentials)
}

func fromSTS(session *types.Credentials) (aws.Credentials, error) {
	if session == nil || session.Expiration == nil {
		return aws.Credentials{}, stsPeer.Garbled()
	}
	return aws.Credentials{
		AccessKeyID: aws.ToString(session.AccessKeyId), SecretAccessKey: aws.ToString(session.SecretAccessKey),
		SessionToken: aws.ToString(session.SessionToken), CanExpire: true, Expires: *session.Expiration,
	}, nil
}

// defaultChain loads the chain anew each time, so that the SDK's own cache cannot hand back what has died.
func (id *identity) defaultChain(ctx context.Context) (aws.Credentials, error) {
	options := []func(*config.LoadOptions) error{
		config.WithRegion(id.settings.Region),
		config.WithLogger(logging.Nop{}),
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
	}
	if id.settings.STSEndpoint != "" {
		options = append(options, config.WithBaseEndpoint(string(id.settings.STSEndpoint)))
	}
	if id.settings.CABundle != "" {
		options = append(options, config.WithHTTPClient(id.http))
	}
	chain, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return aws.Credentials{}, providers.Errorf(providers.Invalid, "the AWS_* variables in keyferry's environment are not valid: correct them, or set auth.secretRef")
	}
	found, err := chain.Credentials.Retrieve(ctx)
	operation, called := errors.AsType[*smithy.OperationError](err)
	agent, answered := errors.AsType[agentError](err)
	switch {
	case err == nil:
		return found, nil
	case isDenial(err), errorCode(err) == "InvalidIdentityToken":
		return found, providers.Errorf(providers.Denied,
			"AWS refused the identity of keyferry's pod (%s): check that the role's trust policy names both of keyferry's ServiceAccounts", errorCode(err))
	case called && operation.ServiceID == sts.ServiceID:
		return found, classify(stsPeer, err)
	case answered:
		return found, agentFailure(agent.HTTPStatusCode())
	}
	return found, providers.Errorf(providers.Unavailable,
		"keyferry's pod got no AWS credentials: give both of its ServiceAccounts a role through IRSA or EKS Pod Identity and restart it, or set auth.secretRef"+sessions.OrNone)
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
