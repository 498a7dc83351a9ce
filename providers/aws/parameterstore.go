package aws

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"golang.org/x/time/rate"

	"github.com/keyferry/keyferry/api/v1alpha1"
	"github.com/keyferry/keyferry/internal/fair"
	"github.com/keyferry/keyferry/providers"
	"github.com/keyferry/keyferry/providers/internal/memo"
	"github.com/keyferry/keyferry/providers/internal/sessions"
	"github.com/keyferry/keyferry/providers/internal/spelling"
)

// An account may by default make 40 calls a second, and three keyferry processes read at once.
const (
	callsPerSecond = 10
	callBurst      = 3
)

var isParameterName = spelling.Of(`(/[\w.-]+){1,15}`, 1011)

// CheckParameterName refuses what is not a plain name in Parameter Store.
// AWS takes "name" and "/name" for one parameter, so only the second is allowed.
func CheckParameterName(path string) error {
	switch {
	case isParameterName("/" + path):
		return providers.Errorf(providers.Invalid, "a parameter's name starts with a slash: write %q", "/"+path)
	case !isParameterName(path):
		return providers.Errorf(providers.Invalid,
			"%q is not a parameter's name: write it like /app/db, in letters, digits and _.-, with no ARN; for a version, add ?version=", path)
	case strings.HasPrefix(strings.ToLower(path), "/aws/"):
		return providers.Errorf(providers.Invalid, "%q is outside the account's own parameters: for Secrets Manager, use an awsSecretsManager source", path)
	}
	return nil
}

type parameterStore struct {
	*identity
	client  *ssm.Client
	pace    *rate.Limiter
	waiting *fair.Semaphores
	batches *batcher
}

// NewParameterStore returns a provider for Parameter Store in one region.
func NewParameterStore(ctx context.Context, settings *v1alpha1.AWSStore, secrets providers.Credentials) (providers.Provider, error) {
	id, err := newIdentity(ctx, settings, secrets)
	if err != nil {
		return nil, err
	}
	p := &parameterStore{identity: id, pace: rate.NewLimiter(callsPerSecond, callBurst), waiting: fair.NewSemaphores(1, fair.Unbounded), client: ssm.New(ssm.Options{
		Region: settings.Region, BaseEndpoint: optional(string(settings.Endpoint)), HTTPClient: id.http, Retryer: aws.NopRetryer{},
	})}
	p.batches = newBatcher(p.awaitTurn, p.getParameters)
	return p, nil
}

func (p *parameterStore) Read(ctx context.Context, request providers.Request) (providers.Secret, error) {
	if !isVersion(request.Version) {
		return providers.Secret{}, providers.Errorf(providers.Invalid, "%q is not a version: use a number or a label", request.Version)
	}
	if err := p.checkRole(ctx, request); err != nil {
		return providers.Secret{}, err
	}
	secret, err := p.read(ctx, request, request.Path)
	// A parameter at the top may have been created without its slash.
	if bare := strings.TrimPrefix(request.Path, "/"); providers.ClassOf(err) == providers.NotFound && !strings.Contains(bare, "/") {
		if found, bareErr := p.read(ctx, request, bare); providers.ClassOf(bareErr) != providers.NotFound {
			return found, bareErr
		}
	}
	return secret, err
}

func (p *parameterStore) read(ctx context.Context, request providers.Request, name string) (providers.Secret, error) {
	// A reply is matched to its read by name, so two versions of a parameter must not share a call.
	selector, get := name, p.batches.get
	if request.Version != "" {
		selector, get = name+":"+request.Version, p.batches.getAlone
	}
	output, err := get(ctx, memo.KeyOf(request), selector)
	switch {
	case isDenial(err), errorCode(err) == "InvalidKeyId":
		return providers.Secret{}, providers.Errorf(providers.Denied,
			"AWS denies %s %q: allow ssm:GetParameters, and kms:Decrypt if it has its own key, which must be enabled", sessions.Who(request), name)
	case err != nil:
		return providers.Secret{}, classify(parameterStorePeer, err)
	case slices.Contains(output.InvalidParameters, selector):
		return providers.Secret{}, providers.Errorf(providers.NotFound, "AWS Parameter Store has no parameter %q: check the name and the source's region", selector)
	}
	at := slices.IndexFunc(output.Parameters, func(found types.Parameter) bool {
		return found.Value != nil && strings.TrimPrefix(aws.ToString(found.Name), "/") == strings.TrimPrefix(name, "/")
	})
	if at < 0 {
		return providers.Secret{}, parameterStorePeer.Garbled()
	}
	found := output.Parameters[at]
	return providers.Secret{Data: providers.Bytes(*found.Value), Version: strconv.FormatInt(found.Version, 10)}.WithinLimit(name)
}

// checkRole comes before a turn, which would be lost to others if the role could not be assumed.
func (p *parameterStore) checkRole(ctx context.Context, request providers.Request) error {
	return classify(parameterStorePeer, p.as(ctx, request, func(aws.CredentialsProvider) error { return nil }))
}

// awaitTurn lets one call from each lane wait for the pace, so the lanes take turns.
func (p *parameterStore) awaitTurn(ctx context.Context, lane string) error {
	if p.waiting.Do(ctx, lane, func() error { return p.pace.Wait(ctx) }) != nil {
		return providers.Errorf(providers.Throttled,
			"the turn to call AWS Parameter Store did not come in time, at %d calls a second: use fewer parameters, or raise the source's refreshInterval", callsPerSecond)
	}
	return nil
}

func (p *parameterStore) getParameters(ctx context.Context, reader string, names []string) (output *ssm.GetParametersOutput, err error) {
	input := &ssm.GetParametersInput{Names: names, WithDecryption: new(true)}
	err = p.as(ctx, memo.Identity(reader), func(caller aws.CredentialsProvider) (err error) {
		output, err = p.client.GetParameters(ctx, input, func(o *ssm.Options) { o.Credentials = caller })
		return err
	})
	return output, err
}

func (p *parameterStore) List(ctx context.Context, request providers.Request) ([]string, error) {
	if request.Path == "" {
		return nil, providers.Errorf(providers.Invalid, "the top of Parameter Store cannot be listed: name a folder, as in /app/*")
	}
	if err := p.checkRole(ctx, request); err != nil {
		return nil, err
	}
	return providers.ListPages(request.Path, func(token string) (names []string, next string, err error) {
		if err := p.awaitTurn(ctx, providers.Tenant(ctx)); err != nil {
			return nil, "", err
		}
		input := &ssm.GetParametersByPathInput{Path: &request.Path, NextToken: optional(token)}
		err = p.as(ctx, request, func(caller aws.CredentialsProvider) error {
			page, err := p.client.GetParametersByPath(ctx, input, func(o *ssm.Options) { o.Credentials = caller })
			if err != nil {
				return err
			}
			for _, parameter := range page.Parameters {
				names = append(names, aws.ToString(parameter.Name))
			}
			next = aws.ToString(page.NextToken)
			return nil
		})
		if isDenial(err) {
			return nil, "", providers.Errorf(providers.Denied, "AWS denies %s a listing of %q: allow ssm:GetParametersByPath", sessions.Who(request), request.Path)
		}
		return names, next, classify(parameterStorePeer, err)
	})
}

func (p *parameterStore) Check(ctx context.Context) error {
	if err := p.awaitTurn(ctx, providers.Tenant(ctx)); err != nil {
		return err
	}
	return p.check(ctx, parameterStorePeer, func(caller aws.CredentialsProvider) error {
		input := &ssm.GetParametersInput{Names: []string{"/" + providers.ProbeName}, WithDecryption: new(true)}
		_, err := p.client.GetParameters(ctx, input, func(o *ssm.Options) { o.Credentials = caller })
		return err
	})
}
