"""The everyday tools that change what is deployed, and which of their verbs do."""

import re

from mosaic_broker.gating.words import known, names, read_options

VALUED = names(
    "-n --namespace --context --kube-context --kubeconfig --cluster --user --server --token -f"
    " --filename -l --selector -o --output -c --config --cwd -C -s --stack --stage --env -e -a"
    " --app --region --profile --project --set --values --endpoint-url --query -i --inventory"
    " --scope --subscription -g --resource-group --password --username -u -p -t"
)
_REHEARSALS = ("--help", "-h", "-help", "--version", "--dry-run", "--dryrun",
    "--check", "--syntax-check", "--list-tasks", "--list-hosts", "--preview-only")  # fmt: skip

_TERRAFORM = (
    "(run-all |run )?"
    "(apply|destroy|import|(un)?taint|force-unlock|state (mv|rm|push)|workspace delete) "
)
_KUBERNETES = (
    "(apply(?! view-last)|create|delete|edit|patch|replace|scale|autoscale|set|label|annotate|"
    "taint|expose|run|exec|cp|debug|drain|(un)?cordon|rollout (restart|undo|pause|resume)) "
)
_WRITING = "(deploy|create|delete|update|remove|set|start|stop|restart|apply|submit|up|rm|publish)"

#: For each program, a pattern for the start of its operands, each with a space after it.
DEPLOYERS = {
    **dict.fromkeys(("terraform", "tofu", "terragrunt"), _TERRAFORM),
    **dict.fromkeys(("kubectl", "oc"), _KUBERNETES),
    **dict.fromkeys(
        ("fly", "flyctl"),
        "deploy|launch|destroy|scale (?!show)|secrets (set|unset|import)|"
        "(apps|machines?) (destroy|restart|stop|run)",
    ),
    **dict.fromkeys(("serverless", "sls", "sst"), "(deploy(?! list)|remove|rollback) "),
    "ansible-playbook": r"\S",
    "argocd": "app (sync|create|delete|rollback|set|patch) ",
    "aws": (
        r"s3 (rm|mv|mb|rb) |s3 (cp|sync) (\S+ )+s3://|(?!configure|sso|sts)\S+ "
        "(deploy |invoke |(create|delete|update|put|run|start|stop|terminate|modify|reboot)"
        "-(?!query))"
    ),
    "az": rf"(?!account|config|extension)(\S+ )*{_WRITING} ",
    "cdk": "(deploy|destroy|bootstrap|watch) ",
    "firebase": r"(deploy|\S+:(deploy|delete|disable)) ",
    "gcloud": rf"(?!config|auth|components)(\S+ )*{_WRITING} ",
    "helm": "(push|cm-push|install|upgrade|uninstall|delete|rollback) ",
    "helmfile": "(apply|sync|destroy) ",
    "heroku": r"(run|restart|\S+:(set|unset|destroy|scale|restart|rollback|release|push|promote)) ",
    "kamal": "(deploy|redeploy|rollback|setup|remove) ",
    "netlify": "(deploy|sites:delete) ",
    "pulumi": "(up|update|destroy|import|stack rm|state (delete|move|rename)) ",
    "sam": "(deploy|delete|sync) ",
    "vercel": r"$|(\.\S*|deploy|promote|rollback|redeploy|remove|rm|env (add|rm)) ",
    "wrangler": "((pages|versions) )?(deploy|publish|delete|rollback) |secret (put|delete) ",
}


def deploys(program: str, arguments: list[str]) -> bool:
    spelled = (word.partition("=") for word in arguments)
    if any(name in _REHEARSALS and value not in ("false", "none") for name, _, value in spelled):
        return False
    # Terraform's long options have one dash, and would be read as letters.
    words = [word for word in arguments if not re.match(r"-[a-z][a-z-]{2,}(=|$)", word)]
    operands = read_options(words, VALUED).operands
    line = "".join(f"{word} " for word in operands[:8])
    return not known(*operands[:1]) or bool(re.match(DEPLOYERS[program], line))
