#!/usr/bin/perl
# Carries a container's connections over its standard streams. frames.rs is the other end, and describes the frames.
use strict;
use warnings;
use Fcntl qw(F_SETFL O_NONBLOCK);
use Socket;

my ( $port, $window, $ready ) = @ARGV;
my ( $inbox, $next, %links ) = ( q{}, 1 );
local $SIG{PIPE} = 'IGNORE';

sub send_frame {
    my ( $kind, $number, $bytes ) = @_;
    my $frame = pack 'a N N/a*', $kind, $number, $bytes // q{};
    substr $frame, 0, syswrite( STDOUT, $frame ) || exit, q{} while length $frame;
    return;
}

sub add_link {
    my ( $number, $socket ) = @_;
    fcntl $socket, F_SETFL, O_NONBLOCK;
    setsockopt $socket, Socket::IPPROTO_TCP, Socket::TCP_NODELAY, 1;
    $links{$number} = { socket => $socket, credit => $window, pending => q{} };
    return;
}

sub take_frame {
    my ( $kind, $number, $bytes ) = @_;
    if ( $kind eq 'o' ) {
        socket my $socket, PF_INET, SOCK_STREAM, 0;
        return connect( $socket, sockaddr_in( unpack( 'n', $bytes ), INADDR_LOOPBACK ) ) ? add_link( $number, $socket ) : send_frame( 'x', $number );
    }
    my $link = $links{$number} or return;
    $link->{pending} .= $bytes if $kind eq 'd';
    $link->{credit} += unpack 'N', $bytes if $kind eq 'c';
    $link->{$kind} = 1;
    return;
}

sub serve_link {
    my ( $number, $link, $readable, $writable ) = @_;
    my $socket = $link->{socket};
    if ( vec $readable, fileno $socket, 1 ) {
        my $count = sysread $socket, my $bytes, $link->{credit};
        $link->{credit} -= $count || 0;
        $link->{is_read} = 1 if !$count;
        send_frame( $count ? 'd' : 'e', $number, $bytes );
    }
    if ( vec $writable, fileno $socket, 1 ) {
        my $count = syswrite $socket, $link->{pending};
        substr $link->{pending}, 0, $count // length $link->{pending}, q{};
        $link->{x} = 1 if !$count;
        send_frame( $count ? ( 'c', $number, pack 'N', $count ) : ( 'x', $number ) );
    }
    return if length $link->{pending};
    shutdown $socket, 1 if delete $link->{e};
    delete $links{$number} if $link->{x};
    return;
}

socket my $listener, PF_INET, SOCK_STREAM, 0 or die "socket: $!\n";
setsockopt $listener, SOL_SOCKET, SO_REUSEADDR, 1;
bind $listener, sockaddr_in( $port, INADDR_LOOPBACK ) and listen $listener, SOMAXCONN or die "listen: $!\n";
mkdir $ready;

while (1) {
    my ( $readable, $writable ) = ( q{}, q{} );
    vec( $readable, fileno $_, 1 ) = 1 for \*STDIN, $listener;
    for my $link ( values %links ) {
        vec( $readable, fileno $link->{socket}, 1 ) = 1 if $link->{credit} && !$link->{is_read};
        vec( $writable, fileno $link->{socket}, 1 ) = 1 if length $link->{pending};
    }
    next if select( $readable, $writable, undef, undef ) < 0;
    if ( vec $readable, fileno STDIN, 1 ) {
        sysread STDIN, $inbox, $window, length $inbox or exit;
        while ( length $inbox >= 9 && length $inbox >= ( my $size = 9 + unpack 'x5 N', $inbox ) ) {
            take_frame( unpack 'a N N/a*', substr $inbox, 0, $size, q{} );
        }
    }
    serve_link( $_, $links{$_}, $readable, $writable ) for keys %links;
    if ( vec( $readable, fileno $listener, 1 ) && accept my $client, $listener ) {
        add_link( $next, $client );
        send_frame( 'o', $next );
        $next += 2;
    }
}
