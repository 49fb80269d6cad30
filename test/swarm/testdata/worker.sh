# An application that is not written in Go. It asks its node for its health, once a second.
trap exit TERM
echo "worker $RELEASE starts beside $NODE"
while true; do
	/busybox timeout 2 /busybox wget -q -O /dev/null "http://$NODE:4080/healthz" 2>/dev/null && /busybox touch /served
	/busybox sleep 1 &
	wait
done
